//! Read-only memory that holds weights: a mapped file, or private pages that were filled once.

use std::fs::File;
use std::io;
use std::ops::{Deref, Range};

use memmap2::{Mmap, MmapMut};

use crate::error::{Error, Result};

/// No system has smaller pages.
const SMALLEST_PAGE: usize = 4096;

pub struct Mapping(Mmap);

impl Mapping {
    /// Maps a whole file without touching its pages.
    pub fn of_file(file: &File) -> io::Result<Self> {
        // SAFETY: the bytes change only if another program rewrites the model while it is loaded. Nothing can
        // rule that out for a mapping; hosts that fear it load without one.
        unsafe { Mmap::map(file) }.map(Self)
    }

    /// Private pages, zeroed and then handed to `fill`.
    pub fn filled(len: usize, purpose: &str, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Self> {
        let mut pages = MmapMut::map_anon(len).map_err(|_| Error::out_of_memory(len, purpose))?;
        // Only a hint: small pages hold the same bytes.
        #[cfg(target_os = "linux")]
        let _ = pages.advise(memmap2::Advice::HugePage);
        fill(&mut pages)?;
        Ok(Self(pages.make_read_only()?))
    }

    /// Reads the pages in now, rather than one fault at a time during the first decode.
    pub fn populate(&self, range: Range<usize>) {
        #[cfg(target_os = "linux")]
        if self.0.advise_range(memmap2::Advice::PopulateRead, range.start, range.len()).is_ok() {
            return;
        }
        for byte in self.0[range].iter().step_by(SMALLEST_PAGE) {
            std::hint::black_box(*byte);
        }
    }

    /// Keeps the pages in RAM for as long as the mapping lives.
    pub fn lock(&self, range: Range<usize>) -> io::Result<()> {
        let bytes = &self.0[range];
        // SAFETY: the range lies in the mapping, and locking changes none of its bytes.
        match unsafe { libc::mlock(bytes.as_ptr().cast(), bytes.len()) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Deref for Mapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}
