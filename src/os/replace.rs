//! Writing a file so that it appears whole or not at all.

use std::fs::{self, File};
use std::io::{BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use crate::error::Result;

const BUFFER_BYTES: usize = 1 << 18;

/// Has `write` fill a new file beside `path`, and only if that succeeds puts it in its place. A file that was there
/// passes on its permissions, a symbolic link is followed, and a device or pipe is written directly.
pub fn replace_file(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
    let old = fs::metadata(path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return fill(&File::create(path)?, write);
    }
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    if old.is_some() {
        // Renaming would replace even a file that its owner has protected.
        File::options().append(true).open(&target)?;
    }
    let (temporary, file) = create_beside(&target)?;
    let finish = || -> Result<()> {
        old.map(|old| file.set_permissions(old.permissions())).transpose()?;
        fill(&file, write)?;
        file.sync_data()?;
        Ok(fs::rename(&temporary, &target)?)
    };
    // If even the removal fails, the first error is the one to report.
    finish().inspect_err(|_| drop(fs::remove_file(&temporary)))
}

fn fill(file: &File, write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, file);
    write(&mut out)?;
    Ok(out.flush()?)
}

fn create_beside(target: &Path) -> Result<(PathBuf, File)> {
    let mut attempt = 0_u32;
    loop {
        let path = target.with_file_name(format!(".llama-{}-{attempt}.tmp", std::process::id()));
        match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => attempt += 1,
            file => return Ok((path, file?)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state");
        fs::write(&path, "old").unwrap();
        let result = replace_file(&path, |out| {
            out.write_all(&vec![1; 2 * BUFFER_BYTES])?;
            Err(invalid!("the disk is full"))
        });
        assert!(result.is_err());
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
