//! Finds the model in a folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Source, hf, shards};
use crate::error::{Result, Within};

pub(super) fn open(folder: &Path) -> Result<Source> {
    let files = list(folder).within(|| folder.display())?;
    let with_extension = |wanted: &str| -> Vec<&Path> {
        let matches = |path: &&Path| path.extension().is_some_and(|found| found.eq_ignore_ascii_case(wanted));
        files.iter().map(PathBuf::as_path).filter(matches).collect()
    };
    let (safetensors, ggufs) = (with_extension("safetensors"), with_extension("gguf"));
    let (has_config, has_weights) = (folder.join("config.json").exists(), !safetensors.is_empty());
    // Repositories of GGUF files often keep a config.json too.
    let is_hf = if ggufs.is_empty() { has_config || has_weights } else { has_config && has_weights };
    if is_hf {
        return hf::open(folder, &safetensors).within(|| folder.display());
    }

    // One entry for each set of shards. A projector often lies beside its model.
    let mut models = BTreeMap::new();
    for path in ggufs.into_iter().filter(|path| !stem(path).contains("mmproj")) {
        models.entry(without_shard_number(&stem(path)).to_owned()).or_insert(path);
    }
    match models.values().collect::<Vec<_>>()[..] {
        [path] => shards::open(&[path]),
        [] => Err(invalid!("{}: the folder holds no GGUF model and no safetensors", folder.display())),
        _ => {
            let names = models.into_keys().collect::<Vec<_>>().join(", ");
            Err(invalid!("{}: the folder holds several models ({names}); name one file", folder.display()))
        }
    }
}

/// Sorted, and without hidden files such as those that macOS leaves beside each copy.
fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|path| !stem(path).starts_with('.'));
    files.sort();
    Ok(files)
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

fn without_shard_number(stem: &str) -> &str {
    let is_number = |text: &str| text.parse::<u32>().is_ok();
    match stem.rsplitn(4, '-').collect::<Vec<_>>()[..] {
        [count, "of", index, model] if is_number(count) && is_number(index) => model,
        _ => stem,
    }
}
