//! Where a source's bytes lie: an open file, or memory.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::watch::FileWatch;
use crate::error::Result;
use crate::os::mapping::Mapping;

pub(super) enum Store {
    File {
        file: File,
        path: Option<PathBuf>,
        len: u64,
        watch: FileWatch,
        mapping: OnceLock<Option<Arc<Mapping>>>,
    },
    Memory(Arc<Mapping>),
}

impl Store {
    pub fn open(path: &Path) -> Result<Self> {
        // Asked before opening, which for a pipe would wait for a writer.
        require_regular(&path.metadata()?)?;
        Self::named(File::open(path)?, Some(path.to_owned()))
    }

    pub fn of_file(file: File) -> Result<Self> {
        Self::named(file, None)
    }

    fn named(file: File, path: Option<PathBuf>) -> Result<Self> {
        let status = file.metadata()?;
        require_regular(&status)?;
        Ok(Self::File {
            file,
            path,
            len: status.len(),
            watch: FileWatch::new(&status),
            mapping: OnceLock::new(),
        })
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Self> {
        let pages = Mapping::filled(bytes.len(), "a copy of the file", |out| {
            out.copy_from_slice(bytes);
            Ok(())
        })?;
        Ok(Self::Memory(Arc::new(pages)))
    }

    pub fn len(&self) -> u64 {
        match self {
            Self::File { len, .. } => *len,
            Self::Memory(bytes) => bytes.len() as u64,
        }
    }

    pub fn read_exact_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.reader(offset).read_exact(out).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => invalid!("the file shrank while it was being read"),
            _ => error.into(),
        })
    }

    /// Reads on from `offset` without moving the file's own position, which the host may share.
    pub fn reader(&self, offset: u64) -> StoreReader<'_> {
        StoreReader { store: self, offset }
    }

    /// The whole file, mapped on first use. `None` where it cannot be mapped.
    pub fn mapping(&self) -> Option<&Arc<Mapping>> {
        let Self::File { file, mapping, .. } = self else { return None };
        let warn =
            |error: &io::Error| log_warn!("libllama-rs: reading the file, since mapping failed: {error}");
        mapping.get_or_init(|| Mapping::of_file(file).inspect_err(warn).ok().map(Arc::new)).as_ref()
    }

    /// Fails unless the bytes before `end` are all there.
    pub fn require_len(&self, end: u64) -> Result<()> {
        let (len, missing) = (self.len(), end.saturating_sub(self.len()));
        ensure!(
            missing == 0,
            "the file is cut short: {missing} bytes are missing ({len} of {end}); download it again"
        );
        Ok(())
    }
}

fn require_regular(status: &std::fs::Metadata) -> Result<()> {
    ensure!(status.is_file(), "not a regular file");
    Ok(())
}

pub(super) struct StoreReader<'a> {
    store: &'a Store,
    offset: u64,
}

impl Read for StoreReader<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = match self.store {
            Store::File { file, .. } => file.read_at(out, self.offset)?,
            Store::Memory(bytes) => bytes.get(self.offset as usize..).unwrap_or_default().read(out)?,
        };
        self.offset += count as u64;
        Ok(count)
    }
}
