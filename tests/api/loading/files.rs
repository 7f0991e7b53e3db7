//! GGUF files that must be read, and files that must be refused with their cause.

use std::fs;
use std::path::{Path, PathBuf};

use llama::quant::TensorType;
use llama::source::{Access, Source, Strings};
use tempfile::tempdir;

use crate::support::{Gguf, Random, Tiny};

const MAPPED: Access = Access { map: true, lock: false };
const READ: Access = Access { map: false, lock: false };

fn model() -> Gguf {
    Tiny::new("llama").gguf()
}

#[track_caller]
pub fn assert_holds(source: &Source, file: &Gguf) {
    assert_eq!(source.tensors.len(), file.tensors.len());
    for expected in &file.tensors {
        let tensor = source.tensor(&expected.name).unwrap();
        assert_eq!(tensor.dims[..expected.dims.len()], expected.dims);
        let bytes = source.bytes(tensor).unwrap();
        bytes.prefault();
        assert!(*bytes == expected.data, "{} differs", expected.name);
        assert!(bytes.as_ptr().cast::<f32>().is_aligned());
        let mut tail = vec![0; expected.data.len() / 2];
        source.read_at(tensor, expected.data.len() - tail.len(), &mut tail).unwrap();
        assert!(expected.data.ends_with(&tail));
    }
}

#[track_caller]
pub fn assert_refused(path: &Path, cause: &str) {
    let message = Source::open(path, MAPPED).err().expect("it was accepted").to_string();
    assert!(message.contains(cause), "{message:?} lacks {cause:?}");
}

#[track_caller]
fn assert_bytes_refused(bytes: &[u8], cause: &str) {
    let folder = tempdir().unwrap();
    let path = folder.path().join("model.gguf");
    fs::write(&path, bytes).unwrap();
    assert_refused(&path, cause);
    assert_refused(&path, "model.gguf");
}

fn write_shards(folder: &Path, file: &Gguf) -> Vec<PathBuf> {
    let name = |index: usize| format!("m-{:05}-of-00003.gguf", index + 1);
    file.split(3).iter().enumerate().map(|(index, shard)| shard.write(folder, &name(index))).collect()
}

#[test]
fn any_version_alignment_and_name_is_read() {
    let folder = tempdir().unwrap();
    // Three halves first, so that what follows is aligned no better than the file promises.
    let mut base = Gguf::default().raw_tensor("odd", TensorType::F16 as u32, &[3], vec![7; 6]);
    base.tensors.extend(model().tensors);
    for (version, alignment) in [(2, 32), (3, 1), (3, 2), (3, 8), (3, 1 << 16)] {
        let file = Gguf { version, alignment, ..base.clone() }.key("general.alignment", alignment as u64);
        let path = file.write(&folder, "sha256 %s é");
        for access in [MAPPED, READ, Access { map: true, lock: true }, Access { map: false, lock: true }] {
            assert_holds(&Source::open(&path, access).unwrap(), &file);
        }
    }
}

#[test]
fn tensors_are_mapped_only_if_asked_and_outlive_their_source() {
    let (folder, file) = (tempdir().unwrap(), model());
    for access in [MAPPED, READ] {
        let source = Source::open(&file.write(&folder, "m.gguf"), access).unwrap();
        let bytes = source.bytes(&source.tensors[0]).unwrap();
        assert!(source.read_at(&source.tensors[0], bytes.len(), &mut [0]).is_err());
        drop(source);
        assert_eq!(bytes.is_mapped(), access.map);
        assert!(*bytes == file.tensors[0].data);
    }
}

#[test]
fn values_of_every_width_are_read() {
    let file = Gguf::default()
        .key("u8", 200_u8)
        .key("i8", -100_i8)
        .key("u16", 60_000_u16)
        .key("i16", -30_000_i16)
        .key("u32", u32::MAX)
        .key("i32", i32::MIN)
        .key("u64", 7_u64)
        .key("i64", i64::MIN)
        .key("f64", 0.5_f64)
        .key("scores", vec![-3_i8, 4])
        .key("halves", vec![1.5_f64, -2.5])
        .key("tokenizer.ggml.precompiled_charsmap", vec![-1_i8])
        .key("texts", vec!["a", "", "a"]);
    let metadata = Source::from_bytes(file.bytes(), READ).unwrap().metadata;
    let ints = ["u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64"]
        .map(|key| metadata.require::<i64>(key).unwrap());
    assert_eq!(ints, [200, -100, 60_000, -30_000, u32::MAX.into(), i32::MIN.into(), 7, i64::MIN]);
    assert_eq!(metadata.require::<f32>("f64").unwrap(), 0.5);
    assert_eq!(metadata.require::<Vec<f32>>("scores").unwrap(), [-3.0, 4.0]);
    assert_eq!(metadata.require::<Vec<f32>>("halves").unwrap(), [1.5, -2.5]);
    assert_eq!(metadata.require::<&[u8]>("tokenizer.ggml.precompiled_charsmap").unwrap(), [255]);
    assert_eq!(metadata.require::<&Strings>("texts").unwrap(), &["a", "", "a"].iter().collect());
}

#[test]
fn a_gguf_inside_another_file_is_read() {
    let (folder, file) = (tempdir().unwrap(), model());
    let path = folder.path().join("bundle");
    for offset in [1, 64, 4099] {
        fs::write(&path, [vec![0xee; offset], file.bytes(), vec![0xee; 9]].concat()).unwrap();
        assert_holds(
            &Source::from_file(fs::File::open(&path).unwrap(), offset as u64, MAPPED).unwrap(),
            &file,
        );
    }
}

#[test]
fn any_shard_or_the_folder_opens_the_model() {
    let (folder, file) = (tempdir().unwrap(), model());
    let mut paths = write_shards(folder.path(), &file);
    Gguf::default().write(&folder, "mmproj-m.gguf");
    paths.push(folder.path().into());
    for path in &paths {
        assert_holds(&Source::open(path, MAPPED).unwrap(), &file);
    }
    file.write(&folder, "other.gguf");
    assert_refused(folder.path(), "several models (m, other)");
}

#[test]
fn listed_shards_may_have_any_names_and_order() {
    let (folder, file) = (tempdir().unwrap(), model());
    let paths: Vec<_> =
        file.split(3).iter().zip(["x", "y", "z"]).map(|(shard, name)| shard.write(&folder, name)).collect();
    let open =
        |order: &[usize]| Source::open_splits(&order.iter().map(|&at| &*paths[at]).collect::<Vec<_>>(), READ);
    assert_holds(&open(&[0, 1, 2]).unwrap(), &file);
    assert_holds(&open(&[2, 0, 1]).unwrap(), &file);
    for (order, cause) in [(&[0, 2][..], "shard 2 of 3 is missing"), (&[0, 1, 1], "twice"), (&[], "empty")] {
        assert!(open(order).err().unwrap().to_string().contains(cause), "{order:?}");
    }
    assert_refused(&paths[0], "all shards must be listed");
}

#[test]
fn a_merged_file_may_keep_its_split_keys() {
    let (folder, file) = (tempdir().unwrap(), model());
    let merged = Gguf { tensors: file.tensors.clone(), ..file.split(3).remove(0) };
    for name in ["merged.gguf", "m-00001-of-00003.gguf"] {
        assert_holds(&Source::open(&merged.write(&folder, name), MAPPED).unwrap(), &file);
    }
}

#[test]
fn experts_with_a_tensor_each_are_joined() {
    let (folder, joined) = (tempdir().unwrap(), Tiny::new("qwen3moe").gguf());
    let mut file = joined.clone();
    for stack in joined.tensors.iter().filter(|tensor| tensor.dims.len() == 3) {
        file = file.without(&stack.name);
        for (expert, part) in stack.data.chunks(stack.data.len() / stack.dims[2]).enumerate().rev() {
            let name = stack.name.replace("_exps", &format!(".{expert}"));
            file = file.raw_tensor(&name, stack.type_id, &stack.dims[..2], part.to_vec());
        }
    }
    assert_holds(&Source::open(&write_shards(folder.path(), &file)[0], MAPPED).unwrap(), &joined);
    assert_holds(&Source::from_bytes(file.bytes(), READ).unwrap(), &joined);

    let name = "blk.1.ffn_up.2.weight";
    assert_refused(&file.clone().without(name).write(&folder, "few.gguf"), "needs 4 experts");
    assert_refused(&file.tensor(name, &[1], &[0.0]).write(&folder, "odd.gguf"), name);
}

#[test]
fn a_missing_or_misplaced_shard_is_named() {
    let folder = tempdir().unwrap();
    let paths = write_shards(folder.path(), &model());
    fs::remove_file(&paths[1]).unwrap();
    assert_refused(&paths[0], "shard 2 of 3 is missing");
    assert_refused(folder.path(), "m-00002-of-00003.gguf");
    fs::copy(&paths[2], &paths[1]).unwrap();
    assert_refused(&paths[0], "another file under its name");
}

#[test]
fn shards_that_were_joined_with_cat_are_told_from_missing_ones() {
    let mut shards = model().split(3);
    let join = |shards: &[Gguf], alignment: usize| -> Vec<u8> {
        let pad = |mut bytes: Vec<u8>| {
            bytes.resize(bytes.len().next_multiple_of(alignment), 0);
            bytes
        };
        shards.iter().map(Gguf::bytes).flat_map(pad).collect()
    };
    let cause = "joined to it, as by 'cat'";
    for alignment in [1, 4096] {
        assert_bytes_refused(&join(&shards, alignment), cause);
        assert_bytes_refused(&join(&shards[1..], alignment), cause);
        assert_bytes_refused(&join(&shards[..1], alignment), "shard 2 of 3 is missing");
    }
    assert!(Source::from_bytes(join(&shards, 1), READ).err().unwrap().to_string().contains(cause));
    // Large models often have only their keys in the first.
    shards[0].tensors.clear();
    assert_bytes_refused(&join(&shards, 1), cause);
}

#[test]
fn a_download_cut_short_says_how_much_is_missing() {
    let bytes = model().bytes();
    assert_bytes_refused(&bytes[..bytes.len() - 1234], " 1234 bytes are missing");
    for len in (1..2000).step_by(7) {
        let error = Source::from_bytes(bytes[..len].to_vec(), READ).err().unwrap();
        assert!(error.to_string().contains("cut short"), "{len}: {error}");
    }
}

#[test]
fn foreign_files_are_named() {
    assert_bytes_refused(b"", "empty");
    assert_bytes_refused(
        b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
        "Git LFS pointer",
    );
    assert_bytes_refused(b"\xef\xbb\xbf\r\n<!DOCTYPE html><html>", "web page");
    assert_bytes_refused(b"tjgg\x03\0\0\0", "GGML format");
    assert_bytes_refused(b"\x02\0\0\0\0\0\0\0{}", "safetensors");
    assert_bytes_refused(b"Entry not found", "starts with \"Entry no\"");
    for (version, cause) in [(1, "version 1"), (3_u32.swap_bytes(), "byte order"), (4, "version 4")] {
        assert_bytes_refused(&Gguf { version, ..model() }.bytes(), cause);
    }
    let folder = tempdir().unwrap();
    assert_refused(&folder.path().join("absent"), "No such file");
    assert_refused(folder.path(), "no GGUF model");
}

#[test]
fn damaged_headers_are_refused() {
    let with_tensor = |type_id, dims: &[usize]| model().raw_tensor("bad", type_id, dims, vec![0; 64]).bytes();
    assert_bytes_refused(&with_tensor(31, &[32]), "download the model's Q4_0 file");
    assert_bytes_refused(&with_tensor(999, &[32]), "tensor 'bad': unknown tensor type 999");
    assert_bytes_refused(&with_tensor(2, &[33]), "blocks of 32");
    assert_bytes_refused(&with_tensor(0, &[1; 5]), "5 dimensions");
    assert_bytes_refused(&with_tensor(0, &[1 << 32, 1 << 32]), "impossible shape");
    assert_bytes_refused(&with_tensor(0, &[0, usize::MAX]), "impossible shape");
    assert_bytes_refused(&model().key("general.alignment", 24_u32).bytes(), "power of two");
    assert_bytes_refused(&model().key("nested", vec![vec![1_u8]]).bytes(), "arrays of arrays");

    let mut file = model();
    file.tensors[0].data.truncate(64);
    assert_bytes_refused(&file.bytes(), "overlap");
    let mut file = model();
    file.tensors.push(file.tensors[0].clone());
    assert_bytes_refused(&file.bytes(), "tensor 'token_embd.weight' appears twice");
    file.keys.push(file.keys[0].clone());
    assert_bytes_refused(&file.bytes(), "key 'general.architecture' appears twice");
}

#[test]
fn huge_counts_are_refused_before_they_are_believed() {
    let bytes = Gguf::default().key("k", vec!["text"]).bytes();
    for (offset, what) in
        [(8, "tensors"), (16, "keys"), (24, "in a name"), (41, "elements"), (49, "in a string")]
    {
        let mut bytes = bytes.clone();
        bytes[offset..offset + 8].fill(0x7f);
        assert_bytes_refused(&bytes, &format!("{what}, and the limit is"));
    }
}

#[test]
fn random_damage_is_refused_or_leaves_readable_tensors() {
    let (bytes, mut random) = (Tiny { n_layer: 1, ..Tiny::new("llama") }.gguf().bytes(), Random(5));
    let mut refused = 0;
    for _ in 0..500 {
        let mut bytes = bytes.clone();
        bytes[random.below(1100)] = random.bits() as u8;
        match Source::from_bytes(bytes, READ) {
            Ok(source) => source.tensors.iter().for_each(|tensor| drop(source.bytes(tensor).unwrap())),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 100);
}
