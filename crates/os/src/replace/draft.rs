//! A new file that vanishes unless it is given another's name.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::OPEN_FILES;

pub struct Draft {
    pub file: File,
    folder: PathBuf,
    /// Where the file system allows, it has none until it needs one, so that even a kill leaves nothing.
    name: Option<PathBuf>,
}

impl Draft {
    pub fn new(folder: &Path, mode: u32) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).write(true).mode(mode);
        let unnamed = Path::new(OPEN_FILES)
            .exists()
            .then(|| options.clone().custom_flags(libc::O_TMPFILE).open(folder));
        let (name, file) = match unnamed {
            Some(Ok(file)) => (None, file),
            _ => hidden_name(folder, |name| options.create_new(true).open(name))
                .map(|(name, file)| (Some(name), file))?,
        };
        Ok(Self { file, folder: folder.to_owned(), name })
    }

    /// A hidden name in its folder, which goes with this value.
    pub fn name(&mut self) -> io::Result<&Path> {
        if self.name.is_none() {
            let from = CString::new(format!("{OPEN_FILES}/{}", self.file.as_raw_fd()))?;
            let link = |name: &Path| {
                let (here, to) = (libc::AT_FDCWD, c_path(name)?);
                // SAFETY: both paths end in a NUL.
                status(
                    unsafe { libc::linkat(here, from.as_ptr(), here, to.as_ptr(), libc::AT_SYMLINK_FOLLOW) }
                        .into(),
                )
            };
            self.name = Some(hidden_name(&self.folder, link)?.0);
        }
        Ok(self.name.as_ref().expect("it was named"))
    }

    /// Gives the file with the hidden name a path's place.
    pub fn rename(&mut self, path: &Path) -> io::Result<()> {
        fs::rename(self.name()?, path).map(|()| self.name = None)
    }

    /// Swaps names with another file, in one step.
    pub fn exchange(&mut self, path: &Path) -> io::Result<()> {
        let (here, one, other) = (libc::AT_FDCWD, c_path(self.name()?)?, c_path(path)?);
        // SAFETY: both paths end in a NUL. Older C libraries have no function for it.
        status(unsafe {
            libc::syscall(
                libc::SYS_renameat2,
                here,
                one.as_ptr(),
                here,
                other.as_ptr(),
                libc::RENAME_EXCHANGE,
            )
        })
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // If even the removal fails, the error that led here is the one to report.
        let _ = self.name.as_ref().map(fs::remove_file);
    }
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

fn status(status: libc::c_long) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Calls `create` with hidden names in a folder until one is free.
fn hidden_name<T>(folder: &Path, mut create: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(PathBuf, T)> {
    let mut attempt = 0_u32;
    loop {
        let name = folder.join(format!(".llama-{}-{attempt}.tmp", std::process::id()));
        match create(&name) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => attempt += 1,
            created => return Ok((name, created?)),
        }
    }
}
