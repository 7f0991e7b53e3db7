//! Quantizing and saving through the C interface.

use std::ffi::c_void;
use std::fs;
use std::path::Path;
use std::ptr::null;

use llama::capi::c_enum::CEnum;
use llama::capi::model::ftype::llama_ftype::*;
use llama::capi::model::load::llama_model_load_from_file;
use llama::capi::model::params::llama_model_default_params;
use llama::capi::model::save::llama_model_save_to_file;
use llama::capi::quantize::params::*;
use llama::capi::quantize::*;
use llama::quant::TensorType;
use llama::source::{Access, Source};
use tempfile::tempdir;

use crate::support::{Gguf, Loaded, Tiny, c_path, last_error};

const UP: &str = "blk.0.ffn_up.weight";

fn wave(len: usize) -> Vec<f32> {
    (0..len).map(|index| (index as f32 * 0.37).sin()).collect()
}

fn with_matrix(dims: &[usize], values: &[f32]) -> Gguf {
    Gguf::default()
        .key("general.architecture", "llama")
        .key("llama.block_count", 1_u32)
        .tensor(UP, dims, values)
}

fn quantize(
    input: &Path,
    output: &Path,
    change: impl FnOnce(&mut llama_model_quantize_params),
) -> Result<Vec<u8>, String> {
    let mut params = llama_model_quantize_default_params();
    change(&mut params);
    match unsafe { llama_model_quantize(c_path(input).as_ptr(), c_path(output).as_ptr(), &params) } {
        0 => Ok(fs::read(output).unwrap()),
        _ => Err(last_error()),
    }
}

fn importance(values: &[f32]) -> [llama_model_imatrix_data; 2] {
    let entry = |name| llama_model_imatrix_data { name, data: values.as_ptr(), size: values.len() };
    [entry(c"blk.0.ffn_up.weight".as_ptr()), entry(null())]
}

fn tensor_bytes(file: Vec<u8>) -> Vec<u8> {
    let source = Source::from_bytes(file, Access::default()).unwrap();
    source.bytes(source.tensor(UP).unwrap()).unwrap().to_vec()
}

fn names_in(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn the_file_depends_on_neither_threads_nor_buffers() {
    let folder = tempdir().unwrap();
    // Rows that are longer than a thread's share, and many that are shorter.
    let file = with_matrix(&[65_568, 2], &wave(131_136)).tensor(
        "blk.0.ffn_down.weight",
        &[96, 1400],
        &wave(134_400),
    );
    let (input, output) = (file.write(&folder, "in.gguf"), folder.path().join("out.gguf"));
    let weights: Vec<f32> = wave(65_568).iter().map(|value| value * value).collect();
    let matrix = importance(&weights);
    let [one, many] = [(1, 1), (3, 0)].map(|(threads, buffer)| {
        quantize(&input, &output, |params| {
            (params.nthread, params.max_buf_size, params.imatrix) = (threads, buffer, matrix.as_ptr())
        })
    });
    assert!(one.unwrap() == many.unwrap());
}

#[test]
fn each_expert_has_its_own_importance() {
    let (folder, values) = (tempdir().unwrap(), wave(2 * 3 * 64));
    let weights: Vec<f32> = (0..128).map(|index| if index % 7 == 0 { 1000.0 } else { 1.0 }).collect();
    let run = |dims: &[usize], values: &[f32], weights: &[f32]| {
        let (input, matrix) = (with_matrix(dims, values).write(&folder, "in.gguf"), importance(weights));
        tensor_bytes(
            quantize(&input, &folder.path().join("out.gguf"), |params| params.imatrix = matrix.as_ptr())
                .unwrap(),
        )
    };
    let apart =
        [run(&[64, 3], &values[..192], &weights[..64]), run(&[64, 3], &values[192..], &weights[64..])];
    assert_eq!(run(&[64, 3, 2], &values, &weights), apart.concat());
    assert_ne!(run(&[64, 3], &values[192..], &weights[..64]), apart[1]);
}

#[test]
fn bad_weights_are_named_and_the_old_output_stays() {
    let folder = tempdir().unwrap();
    let output = folder.path().join("out.gguf");
    fs::write(&output, "old").unwrap();
    for (bad, ftype, cause) in [
        (f32::NAN, LLAMA_FTYPE_MOSTLY_Q8_0, "NaN at row 2, column 5"),
        (f32::NEG_INFINITY, LLAMA_FTYPE_ALL_F32, "-inf at row 2, column 5"),
        (7e4, LLAMA_FTYPE_MOSTLY_F16, "7e4 at row 2, column 5, which is too large for f16"),
    ] {
        let mut values = wave(128);
        values[69] = bad;
        let input = with_matrix(&[32, 4], &values).write(&folder, "in.gguf");
        let error = quantize(&input, &output, |params| params.ftype = ftype.into()).unwrap_err();
        assert!(error.contains(&format!("in.gguf: tensor '{UP}' holds {cause}")), "{error}");
        assert_eq!(fs::read(&output).unwrap(), b"old");
        assert_eq!(names_in(folder.path()), ["in.gguf", "out.gguf"]);
    }
}

#[test]
fn bad_settings_are_named_before_anything_is_written() {
    let folder = tempdir().unwrap();
    let input = with_matrix(&[256, 2], &wave(512)).write(&folder, "in.gguf");
    let refused = |cause: &str, change: &dyn Fn(&mut llama_model_quantize_params)| {
        let error = quantize(&input, &folder.path().join("out.gguf"), change).unwrap_err();
        assert!(error.contains(cause), "{error}");
        assert_eq!(names_in(folder.path()), ["in.gguf"]);
    };
    refused("99 is not a file type", &|params| params.ftype = CEnum::from_raw(99));
    refused("output_tensor_type: unknown tensor type", &|params| {
        params.output_tensor_type = CEnum::from_raw(-3)
    });
    refused("requires an importance matrix", &|params| params.ftype = LLAMA_FTYPE_MOSTLY_Q2_K_S.into());
    for (values, cause) in
        [(&[1.0; 255][..], "has 255 values for tensor"), (&[f32::NAN; 256], "matrix holds NaN")]
    {
        let matrix = importance(values);
        refused(cause, &|params| params.imatrix = matrix.as_ptr());
    }
    for (layers, cause) in [([0, -1], "would leave none"), ([-2, -1], "a layer to prune is negative")] {
        refused(cause, &|params| params.prune_layers = layers.as_ptr());
    }
    for (pattern, ty, cause) in
        [(c"ffn_(", TensorType::Q4_0, "for 'ffn_('"), (c"up", TensorType::I32, "from f32 to i32")]
    {
        let list = [pattern.as_ptr(), null()]
            .map(|pattern| llama_model_tensor_override { pattern, r#type: CEnum::from_raw(ty as i32) });
        refused(cause, &|params| params.tt_overrides = list.as_ptr());
    }
}

#[test]
fn requantizing_must_be_allowed() {
    let folder = tempdir().unwrap();
    let (middle, last) = (folder.path().join("q8.gguf"), folder.path().join("f32.gguf"));
    quantize(&with_matrix(&[32, 2], &wave(64)).write(&folder, "in.gguf"), &middle, |_| {}).unwrap();
    let widen = |allow| {
        quantize(&middle, &last, |params| {
            (params.ftype, params.allow_requantize) = (LLAMA_FTYPE_ALL_F32.into(), allow)
        })
    };
    assert!(widen(false).unwrap_err().contains("requantizing is disabled"));
    let back = tensor_bytes(widen(true).unwrap());
    assert!(
        back.as_chunks()
            .0
            .iter()
            .zip(wave(64))
            .all(|(&back, value)| (f32::from_le_bytes(back) - value).abs() < 0.01)
    );
}

#[test]
fn no_file_of_the_input_is_replaced() {
    let folder = tempdir().unwrap();
    let file = with_matrix(&[32, 2], &wave(64)).tensor("output.weight", &[32, 2], &wave(64));
    let shards = file.split(2);
    let paths =
        [1, 2].map(|number| shards[number - 1].write(&folder, &format!("m-0000{number}-of-00002.gguf")));
    let [hard, soft, start] = ["hard.gguf", "soft.gguf", "m"].map(|name| folder.path().join(name));
    fs::hard_link(&paths[0], &hard).unwrap();
    std::os::unix::fs::symlink(&paths[1], &soft).unwrap();
    for (output, keep_split) in
        [(&paths[0], false), (&paths[1], false), (&hard, false), (&soft, false), (&start, true)]
    {
        let error = quantize(&paths[0], output, |params| params.keep_split = keep_split).unwrap_err();
        assert!(error.contains("is a file of the input"), "{error}");
    }
    assert!(paths.iter().zip(&shards).all(|(path, shard)| fs::read(path).unwrap() == shard.bytes()));
}

#[test]
fn nothing_has_a_name_until_the_end_and_cancelling_leaves_nothing() {
    struct Seen<'a>(&'a Path, Vec<(f32, usize)>);
    unsafe extern "C-unwind" fn progress(done: f32, seen: *mut c_void) -> bool {
        let Seen(folder, calls) = unsafe { &mut *seen.cast::<Seen>() };
        calls.push((done, names_in(folder).len()));
        calls.len() < 2
    }
    let folder = tempdir().unwrap();
    let input = c_path(&with_matrix(&[65_536, 4], &wave(4 << 16)).write(&folder, "in.gguf"));
    let (output, mut seen) = (c_path(&folder.path().join("out.gguf")), Seen(folder.path(), Vec::new()));
    let params = llama_model_quantize_params {
        ftype: LLAMA_FTYPE_MOSTLY_F16.into(),
        max_buf_size: 1,
        ..llama_model_quantize_default_params()
    };
    let data = (&raw mut seen).cast();
    assert!(!unsafe {
        llama_rs_quantize(input.as_ptr(), output.as_ptr(), null(), &params, None, Some(progress), data)
    });
    assert!(last_error().contains("cancelled"));
    assert_eq!(seen.1, [(0.25, 1), (0.5, 1)]);
    assert_eq!(names_in(folder.path()), ["in.gguf"]);
}

#[test]
fn a_model_is_saved_even_if_its_file_is_gone_but_not_if_that_was_changed() {
    let (folder, file) = (tempdir().unwrap(), Tiny::new("llama").gguf());
    let saved = folder.path().join("saved.gguf");
    let save = |model: &Loaded| unsafe { llama_model_save_to_file(model.0, c_path(&saved).as_ptr()) };
    save(&Loaded::new(&file));
    assert!(fs::read(&saved).unwrap().starts_with(&file.bytes()));

    let model = Loaded::adopt(unsafe {
        llama_model_load_from_file(c_path(&saved).as_ptr(), llama_model_default_params())
    })
    .unwrap();
    let old = fs::File::options().append(true).open(&saved).unwrap();
    save(&model);
    assert!(fs::read(&saved).unwrap().starts_with(&file.bytes()));
    old.set_len(old.metadata().unwrap().len() + 1).unwrap();
    save(&model);
    assert!(last_error().contains("changed since it was opened"));
}
