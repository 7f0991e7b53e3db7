//! Loading models through the C interface, and what they then say of themselves.

#![allow(clippy::undocumented_unsafe_blocks, reason = "every block only calls the C interface")]

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::{null, null_mut};

use llama::capi::c_enum::CEnum;
use llama::capi::model::from_user::llama_model_init_from_user;
use llama::capi::model::load::*;
use llama::capi::model::meta::*;
use llama::capi::model::overrides::llama_model_kv_override_type::*;
use llama::capi::model::overrides::*;
use llama::capi::model::params::*;
use llama::capi::model::properties::*;
use llama::capi::model::{llama_model, llama_model_free};
use llama::quant::TensorType;
use tempfile::tempdir;

use crate::support::{Gguf, Loaded, Tiny, c_path, last_error};

fn llama() -> Gguf {
    Tiny::new("llama").gguf()
}

#[track_caller]
fn assert_refused_with(file: &Gguf, params: llama_model_params, cause: &str) {
    let message = Loaded::with_params(file, params).err().expect("it was accepted");
    assert!(message.contains(cause), "{message:?} lacks {cause:?}");
}

#[track_caller]
fn assert_refused(file: &Gguf, cause: &str) {
    assert_refused_with(file, llama_model_default_params(), cause);
}

/// What a call that copies a string returned, and what it left in a buffer of `size` bytes.
pub fn copied(size: usize, call: impl FnOnce(*mut c_char, usize) -> i32) -> (i32, String) {
    let mut buffer = vec![b'#' as c_char; size];
    let len = call(buffer.as_mut_ptr(), size);
    (len, unsafe { CStr::from_ptr(buffer.as_ptr()) }.to_string_lossy().into_owned())
}

fn parameter_count(file: &Gguf) -> u64 {
    file.tensors.iter().map(|tensor| tensor.dims.iter().product::<usize>() as u64).sum()
}

#[test]
fn every_family_loads_in_every_mode() {
    for architecture in ["llama", "qwen2", "qwen3", "qwen3moe", "bert"] {
        let file = Tiny::new(architecture).gguf();
        for mode in -1..=4 {
            let params =
                llama_model_params { load_mode: CEnum::from_raw(mode), ..llama_model_default_params() };
            let model = Loaded::with_params(&file, params).unwrap();
            assert_eq!(unsafe { llama_model_n_params(model.0) }, parameter_count(&file));
            assert_eq!(unsafe { llama_model_size(model.0) }, 4 * parameter_count(&file));
        }
    }
    let params = llama_model_params { load_mode: CEnum::from_raw(9), ..llama_model_default_params() };
    assert_refused_with(&llama(), params, "9 is not a value of enum llama_load_mode");
}

#[test]
fn ordinary_variations_load() {
    let vision = llama().tensor("v.blk.0.attn_q.weight", &[2], &[0.0; 2]).tensor("mm.0.weight", &[1], &[0.0]);
    let half = llama().raw_tensor("output.weight", TensorType::F16 as u32, &[64, 48], vec![0; 2 * 64 * 48]);
    for file in [
        llama().key("llama.block_count", 2_u8).key("llama.embedding_length", 64_i64),
        llama().key("llama.attention.head_count_kv", vec![1_i32, 1]),
        llama().without("output.weight"),
        half.key("general.file_type", 15_u32),
        vision,
        Gguf { version: 2, ..llama() },
    ] {
        assert_eq!(unsafe { llama_model_n_layer(Loaded::new(&file).0) }, 2);
    }
}

#[test]
fn what_is_no_runnable_model_is_named() {
    assert_refused(&llama().key("general.architecture", "novel%s%n"), "'novel%s%n'");
    assert_refused(&llama().key("general.architecture", "clip"), "--mmproj");
    assert_refused(&llama().key("general.type", "adapter"), "--lora");
    assert_refused(&llama().without("general.architecture"), "'general.architecture' is missing");
    assert_refused(&llama().without("llama.block_count"), "'llama.block_count' is missing");
    assert_refused(&llama().key("llama.block_count", "two"), "'llama.block_count' is not");
    assert_refused(&llama().key("llama.attention.head_count", 0_u32), "llama.attention.head_count");
    assert_refused(&llama().without("blk.1.ffn_up.weight"), "'blk.1.ffn_up.weight' is missing");
    assert_refused(
        &llama().tensor("output_norm.weight", &[3], &[1.0; 3]),
        "'output_norm.weight' has the shape",
    );
    assert_refused(&llama().tensor("blk.0.novel.weight", &[1], &[1.0]), "'blk.0.novel.weight'");
}

#[test]
fn no_size_in_the_metadata_can_end_the_process() {
    for architecture in ["llama", "qwen3moe", "bert"] {
        let file = Tiny { n_layer: 1, ..Tiny::new(architecture) }.gguf();
        let sizes = file.keys.iter().filter(|(_, value)| value.starts_with(&4_u32.to_le_bytes()));
        for (key, _) in sizes {
            for size in [0, 1, 3, i64::from(i32::MAX), 1 << 40, -1] {
                if let Err(message) =
                    Loaded::with_params(&file.clone().key(key, size), llama_model_default_params())
                {
                    assert!(!message.contains("internal error"), "{key} = {size}: {message}");
                }
            }
        }
    }
}

#[test]
fn check_tensors_finds_a_nan() {
    let file = llama().tensor("output_norm.weight", &[64], &[f32::NAN; 64]);
    let params = llama_model_params { check_tensors: true, ..llama_model_default_params() };
    assert!(Loaded::with_params(&llama(), params).is_ok());
    assert_refused_with(&file, params, "'output_norm.weight'");
}

struct Progress {
    seen: Vec<f32>,
    stop_at: f32,
}

unsafe extern "C-unwind" fn record(progress: f32, data: *mut c_void) -> bool {
    let record = unsafe { &mut *data.cast::<Progress>() };
    record.seen.push(progress);
    progress < record.stop_at
}

#[test]
fn progress_rises_to_one_and_can_cancel() {
    for (stop_at, loads) in [(2.0, true), (0.5, false), (1.0, false)] {
        let mut progress = Progress { seen: Vec::new(), stop_at };
        let params = llama_model_params {
            // Repacking reports by the megabyte, and this model is smaller.
            use_extra_bufts: false,
            progress_callback: Some(record),
            progress_callback_user_data: (&raw mut progress).cast(),
            ..llama_model_default_params()
        };
        assert_eq!(Loaded::with_params(&llama(), params).is_ok(), loads);
        let (last, earlier) = progress.seen.split_last().unwrap();
        assert!(progress.seen.is_sorted() && earlier.len() > 2, "{:?}", progress.seen);
        assert!(earlier.iter().all(|&seen| seen < stop_at) && *last >= stop_at.min(1.0) && *last <= 1.0);
    }
}

fn overriding(key: &str, tag: i32, value: llama_model_kv_override_value) -> llama_model_kv_override {
    let mut entry = llama_model_kv_override { tag: CEnum::from_raw(tag), key: [0; 128], value };
    entry.key.iter_mut().zip(key.bytes()).for_each(|(place, byte)| *place = byte as c_char);
    entry
}

#[test]
fn overrides_of_the_right_type_replace_values() {
    let (int, float) = (LLAMA_KV_OVERRIDE_TYPE_INT as i32, LLAMA_KV_OVERRIDE_TYPE_FLOAT as i32);
    let mut list = [
        overriding("llama.context_length", int, llama_model_kv_override_value { val_i64: 99 }),
        overriding("llama.context_length", int, llama_model_kv_override_value { val_i64: 11 }),
        overriding("llama.rope.scaling.factor", float, llama_model_kv_override_value { val_f64: 4.0 }),
        overriding("llama.block_count", float, llama_model_kv_override_value { val_f64: 7.0 }),
        overriding("", 77, llama_model_kv_override_value { val_i64: 0 }),
    ];
    let params =
        |list: &[_]| llama_model_params { kv_overrides: list.as_ptr(), ..llama_model_default_params() };
    let model = Loaded::with_params(&llama(), params(&list)).unwrap();
    unsafe {
        assert_eq!((llama_model_n_ctx_train(model.0), llama_model_n_layer(model.0)), (99, 2));
        assert_eq!(llama_model_rope_freq_scale_train(model.0), 0.25);
    }
    list[0].tag = CEnum::from_raw(77);
    assert_refused_with(&llama(), params(&list), "the override of 'llama.context_length'");
}

#[test]
fn metadata_is_copied_as_snprintf_would() {
    let model =
        Loaded::new(&llama().key("general.name", "100%s").key("half", 0.5_f32).key("list", vec![1_u32]));
    let value = |key: &CStr, size| {
        copied(size, |buffer, size| unsafe { llama_model_meta_val_str(model.0, key.as_ptr(), buffer, size) })
    };
    assert_eq!(value(c"general.name", 64), (5, "100%s".into()));
    assert_eq!(value(c"general.name", 3), (5, "10".into()));
    assert_eq!(value(c"half", 64), (8, "0.500000".into()));
    assert_eq!(value(c"list", 64), (-1, String::new()));
    assert_eq!(unsafe { llama_model_meta_val_str(model.0, c"half".as_ptr(), null_mut(), 0) }, 8);

    let key = |index| {
        copied(64, |buffer, size| unsafe { llama_model_meta_key_by_index(model.0, index, buffer, size) })
    };
    let count = unsafe { llama_model_meta_count(model.0) };
    assert_eq!([key(-1).0, key(count).0], [-1; 2]);
    assert_eq!([key(0).1, key(count - 1).1], ["general.architecture", "half"]);
}

#[test]
fn streams_over_files_and_memory_load_and_stay_the_callers() {
    let (folder, file) = (tempdir().unwrap(), llama());
    let mut bytes = [b"other".to_vec(), file.bytes()].concat();
    let path = folder.path().join("bundle");
    std::fs::write(&path, &bytes).unwrap();
    unsafe {
        let in_memory = libc::fmemopen(bytes.as_mut_ptr().cast(), bytes.len(), c"rb".as_ptr());
        for stream in [libc::fopen(c_path(&path).as_ptr(), c"rb".as_ptr()), in_memory] {
            let load = || Loaded::adopt(llama_model_load_from_file_ptr(stream, llama_model_default_params()));
            assert!(load().err().unwrap().contains("not a GGUF file"));
            libc::fseek(stream, 5, libc::SEEK_SET);
            let model = load().unwrap();
            assert_eq!(libc::fclose(stream), 0);
            assert_eq!(llama_model_n_params(model.0), parameter_count(&file));
        }
    }
}

#[test]
fn listed_shards_load() {
    let (folder, file) = (tempdir().unwrap(), llama());
    let write = |(shard, name): (&Gguf, &str)| c_path(&shard.write(&folder, name));
    let paths: Vec<CString> = file.split(2).iter().zip(["one", "two"]).map(write).collect();
    let mut pointers = [paths[0].as_ptr(), paths[1].as_ptr(), null()];
    let mut load = |count| {
        Loaded::adopt(unsafe {
            llama_model_load_from_splits(pointers.as_mut_ptr(), count, llama_model_default_params())
        })
    };
    assert_eq!(unsafe { llama_model_n_params(load(2).unwrap().0) }, parameter_count(&file));
    for (count, cause) in [(0, "empty"), (1, "shard 2 of 2 is missing"), (3, "NULL")] {
        assert!(load(count).err().unwrap().contains(cause));
    }
}

#[test]
fn null_arguments_get_an_error() {
    let (params, none) = (llama_model_default_params(), null_mut::<llama_model>());
    unsafe {
        assert!(llama_model_load_from_file(null(), params).is_null());
        assert_eq!(last_error(), "path_model is NULL");
        assert!(llama_model_load_from_file_ptr(null_mut(), params).is_null());
        assert!(llama_model_load_from_splits(null_mut(), 2, params).is_null());
        assert!(llama_model_init_from_user(null_mut(), None, null_mut(), params).is_null());
        assert!(llama_model_get_vocab(none).is_null() && llama_model_chat_template(none, null()).is_null());
        assert_eq!((llama_model_n_embd(none), llama_model_meta_count(none)), (0, 0));
        assert_eq!(copied(8, |buffer, size| llama_model_desc(none, buffer, size)), (-1, String::new()));
        assert_eq!(last_error(), "model is NULL");
        assert_eq!(llama_model_meta_val_str(Loaded::new(&llama()).0, null(), null_mut(), 0), -1);
        llama_model_free(none);
    }
}
