//! Carrying out a plan, so that its files appear together or not at all.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::piece::TensorPiece;
use super::plan::QuantizePlan;
use super::stream::ConversionStream;
use super::{QuantizeLimits, Watcher};
use crate::backend::cpu::Worker;
use crate::error::{Error, ErrorKind, Result, Within};
use crate::os::replace::{Handles, Replacement};
use crate::source::{Kept, Source, Stamps, Value, is_same_file, shards};

pub(super) struct FileJob<'a> {
    pub source: &'a Source,
    pub stamps: &'a Stamps,
    /// What errors call the source.
    pub name: &'a Path,
    pub plan: &'a QuantizePlan<'a>,
    pub limits: QuantizeLimits,
}

impl FileJob<'_> {
    /// Takes a path for each shard of the plan.
    pub fn write(&self, paths: &[PathBuf], watcher: &mut dyn Watcher) -> Result<()> {
        let cannot_write = |path: &Path| format!("cannot write {}", path.display());
        if let Some(settings) = self.source.guarded_settings() {
            log_warn!(
                "libllama-rs: llama.cpp would compute this model wrongly, so it is made to refuse the file. It lacks: \
                 {settings}"
            );
        }
        let mut files = Vec::new();
        for (shard, path) in self.plan.shards.iter().zip(paths) {
            let file = Replacement::new(path, Handles::Writing).within(|| cannot_write(path))?;
            let len = shard.byte_len();
            file.reserve(len)
                .within(|| format!("{}, of {} MiB", cannot_write(path), len.div_ceil(1 << 20)))?;
            files.push((file, path));
        }

        let mut report = |done: f64| match watcher.progress(done as f32) {
            true => Ok(()),
            false => {
                Err(Error::new(ErrorKind::Cancelled, "the progress callback cancelled the quantization"))
            }
        };
        let total: f64 = self.plan.steps().map(|step| step.from.elements() as f64).sum();
        let (mut stream, mut done, mut started) = (ConversionStream::new(self.limits)?, 0.0, 0);
        for (shard, (file, path)) in self.plan.shards.iter().zip(&files) {
            let write = |bytes: &[u8]| {
                file.file().write_all(bytes).within(|| cannot_write(path))?;
                file.start_sync();
                Ok(())
            };
            let convert = |piece: TensorPiece, worker: &mut Worker, out: &mut [u8]| {
                piece.convert(self.source, worker, out).within(|| self.file_of(piece).display())
            };
            write(&shard.header)?;
            stream.run(shard.steps.iter().flat_map(TensorPiece::all_of), convert, write, |round| {
                for piece in round {
                    if piece.start == 0 {
                        started += 1;
                        self.plan.log_step(piece.step, started);
                    }
                    done += piece.len as f64;
                }
                report(done / total)
            })?;
        }

        files.iter().try_for_each(|(file, path)| file.sync().within(|| cannot_write(path)))?;
        self.source.require_unchanged(self.stamps).within(|| self.name.display())?;
        // Last the first shard, by which a model is opened.
        files.into_iter().rev().try_for_each(|(file, path)| file.commit().within(|| cannot_write(path)))
    }

    fn file_of(&self, piece: TensorPiece) -> &Path {
        let from = piece.step.from;
        self.source.path_of(from, from.ty.row_bytes(piece.start)).unwrap_or(self.name)
    }
}

/// Writes a loaded model's source as one file, with `keys` in place of its own.
pub fn save(
    Kept { source, stamps, .. }: &Kept,
    architecture: &str,
    keys: &[(String, Value)],
    path: &Path,
) -> Result<()> {
    source.require_unchanged(stamps)?;
    let plan = QuantizePlan::copy(source, architecture, keys)?;
    FileJob { source, stamps, name: Path::new("the model"), plan: &plan, limits: QuantizeLimits::NONE }
        .write(&[path.to_owned()], &mut ())
}

pub(super) fn shard_path(start: &Path, index: usize, count: usize) -> PathBuf {
    let mut path = start.as_os_str().to_owned();
    path.push(shards::suffix(index as i64, count as i64));
    path.into()
}

/// Fails if writing `output` would replace a file of the input, such as a shard or a folder's tokenizer.
pub(super) fn require_apart(source: &Source, input: &Path, output: &Path) -> Result<()> {
    let Ok(existing) = fs::metadata(output) else { return Ok(()) };
    let mut in_folder = input.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let is_part = |path: PathBuf| {
        path.extension().is_none_or(|extension| !extension.eq_ignore_ascii_case("gguf"))
            && fs::metadata(path).is_ok_and(|part| part.is_file() && is_same_file(&part, &existing))
    };
    ensure!(
        !source.lies_in(output) && !in_folder.any(is_part),
        "{} is a file of the input: choose another output",
        output.display()
    );
    Ok(())
}
