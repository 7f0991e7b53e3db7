//! Writing a file so that its path always has a whole one, and stays what it was: its owner, symbolic links and open handles.

mod draft;

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use draft::Draft;

use super::attribute;

/// Where a file that has no name can still be reached.
const OPEN_FILES: &str = "/proc/self/fd";
/// Linux follows no more.
const MAX_LINKS: usize = 40;

/// New contents for a path. They take effect when they are committed, and otherwise vanish.
pub struct Replacement(Way);

enum Way {
    /// A device or pipe.
    Stream(File),
    /// An empty file has nothing to lose, and whoever made it may be holding it.
    Direct(Unfinished),
    /// The draft takes the path's place. `old` is the file that is there.
    Rename { draft: Draft, path: PathBuf, old: Option<File> },
    /// The old file must stay, so the draft is copied into it. `path` is `None` if the draft lies elsewhere.
    Copy { draft: Draft, path: Option<PathBuf>, old: File },
}

/// Is emptied unless it is taken out.
struct Unfinished(Option<File>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        let _ = self.0.as_ref().map(|file| file.set_len(0));
    }
}

/// Which of this process's handles on the old file are to see the new contents.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Handles {
    All,
    /// Those that only read may belong to a model that is in use.
    Writing,
}

impl Replacement {
    pub fn new(path: &Path, handles: Handles) -> io::Result<Self> {
        let target = follow_links(path)?;
        let folder = target.parent().ok_or(ErrorKind::IsADirectory)?;
        let status = match fs::metadata(path) {
            Ok(status) if status.is_file() => status,
            Ok(_) => return Ok(Self(Way::Stream(File::create(path)?))),
            Err(_) if target.as_os_str().as_bytes().ends_with(b"/") => {
                return Err(ErrorKind::IsADirectory.into());
            }
            Err(_) => {
                return Ok(Self(Way::Rename { draft: Draft::new(folder, 0o666)?, path: target, old: None }));
            }
        };
        let is_held = is_held(&status, handles);
        // Renaming would replace even a file that its owner has protected.
        let old = File::options().read(status.len() == 0).write(true).open(path)?;
        if status.len() == 0 {
            return Ok(Self(Way::Direct(Unfinished(Some(old)))));
        }
        // A memfd or a deleted file has no folder.
        let has_name = fs::metadata(&target).is_ok_and(|found| is_same_file(&found, &status));
        let draft = match has_name.then(|| Draft::new(folder, 0o600)) {
            Some(Ok(draft)) => draft,
            Some(Err(error)) if is_full(&error) => return Err(error),
            _ => {
                return Ok(Self(Way::Copy {
                    draft: Draft::new(&std::env::temp_dir(), 0o600)?,
                    path: None,
                    old,
                }));
            }
        };
        attribute::copy(&old, &draft.file);
        let has_owner = fchown(&draft.file, Some(status.uid()), Some(status.gid())).is_ok();
        let is_alike = draft.file.set_permissions(status.permissions()).is_ok() && has_owner;
        Ok(Self(match is_alike && !is_held {
            true => Way::Rename { draft, path: target, old: Some(old) },
            false => Way::Copy { draft, path: Some(target), old },
        }))
    }

    /// Unless it [is a stream](Self::is_stream), it can also be read.
    pub fn file(&self) -> &File {
        match &self.0 {
            Way::Stream(file) => file,
            Way::Direct(unfinished) => unfinished.0.as_ref().expect("only a commit takes it"),
            Way::Rename { draft, .. } | Way::Copy { draft, .. } => &draft.file,
        }
    }

    pub fn is_stream(&self) -> bool {
        matches!(self.0, Way::Stream(_))
    }

    /// Claims the room for the whole file, so that a full disk shows before the work is done.
    pub fn reserve(&self, len: u64) -> io::Result<()> {
        reserve(self.file(), len)
    }

    /// Has the disk start on what was written so far, which shortens [`Self::sync`]. That reports any error.
    pub fn start_sync(&self) {
        // SAFETY: the descriptor is open, and no memory is passed.
        unsafe { libc::sync_file_range(self.file().as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
    }

    /// Waits until the contents are on the disk.
    pub fn sync(&self) -> io::Result<()> {
        if self.is_stream() { Ok(()) } else { self.file().sync_data() }
    }

    pub fn commit(self) -> io::Result<()> {
        match self.0 {
            Way::Stream(_) => Ok(()),
            Way::Direct(mut unfinished) => {
                unfinished.0 = None;
                Ok(())
            }
            Way::Rename { mut draft, path, old } => match (draft.rename(&path), old) {
                // A file that is mounted by itself, as in a container.
                (Err(error), Some(old)) if error.kind() == ErrorKind::ResourceBusy => copy(draft, None, &old),
                (result, _) => result,
            },
            Way::Copy { draft, path, old } => copy(draft, path.as_deref(), &old),
        }
    }
}

/// The draft stands in at the path while the old file is overwritten. Where it cannot, a kill at least leaves it whole
/// under its hidden name.
fn copy(mut draft: Draft, path: Option<&Path>, mut old: &File) -> io::Result<()> {
    let len = draft.file.metadata()?.len();
    reserve(old, len)?;
    draft.name()?;
    let stands_in = path.filter(|path| draft.exchange(path).is_ok());
    draft.file.rewind()?;
    io::copy(&mut draft.file, &mut old)?;
    old.set_len(len)?;
    attribute::copy(&draft.file, old);
    old.sync_data()?;
    stands_in.map_or(Ok(()), |path| draft.rename(path))
}

/// Not every file system can.
fn reserve(file: &File, len: u64) -> io::Result<()> {
    // SAFETY: the descriptor is open, and no memory is passed.
    let status = unsafe { libc::fallocate(file.as_raw_fd(), libc::FALLOC_FL_KEEP_SIZE, 0, len as _) };
    let error = io::Error::last_os_error();
    if status != 0 && is_full(&error) { Err(error) } else { Ok(()) }
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge)
}

/// Where a path leads, also if nothing is there yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let Ok(target) = path.read_link() else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    Err(io::Error::from_raw_os_error(libc::ELOOP))
}

fn is_held(file: &Metadata, handles: Handles) -> bool {
    // The link's own permissions are those that the file was opened with.
    let counts = |link: &fs::DirEntry| {
        handles == Handles::All || link.metadata().is_ok_and(|link| link.mode() & 0o200 != 0)
    };
    let is_same = |link: &fs::DirEntry| fs::metadata(link.path()).is_ok_and(|open| is_same_file(&open, file));
    fs::read_dir(OPEN_FILES).into_iter().flatten().flatten().any(|link| counts(&link) && is_same(&link))
}

pub fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

#[cfg(test)]
mod tests;
