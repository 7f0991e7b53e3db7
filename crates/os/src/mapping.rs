//! Read-only memory that holds weights: a mapped file, or private pages that were filled once.

use std::fs::File;
use std::io;
use std::ops::{Deref, Range};

use llama_rs_error::{Error, Result};
use memmap2::{Advice, Mmap, MmapMut};

use super::pages::SMALLEST_PAGE;
use super::{memory, shield};

/// The kernel reads no more for one hint than the device's read-ahead, which is seldom below this.
const HINT_BYTES: usize = 128 << 10;

pub struct Mapping(Mmap);

impl Mapping {
    /// Maps a whole file without touching its pages. They are to be read under a [`shield::Shield`].
    pub fn of_file(file: &File) -> io::Result<Self> {
        // SAFETY: the bytes change only if another program rewrites the file. Any bytes are valid weights, and what
        // was computed from them is then refused. They are watched until they are dropped.
        unsafe { Mmap::map(file).inspect(|bytes| shield::watch(bytes)).map(Self) }
    }

    /// Whether a page of the file could not be read.
    pub fn is_damaged(&self) -> bool {
        shield::is_damaged(self)
    }

    /// Private pages, zeroed and then handed to `fill`.
    pub fn filled(len: usize, purpose: &str, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Self> {
        let _claim = memory::claim(len, purpose)?;
        let mut pages = MmapMut::map_anon(len).map_err(|_| Error::out_of_memory(len, purpose))?;
        // Only a hint: small pages hold the same bytes.
        #[cfg(target_os = "linux")]
        let _ = pages.advise(Advice::HugePage);
        fill(&mut pages)?;
        Ok(Self(pages.make_read_only()?))
    }

    /// Reads the pages in now, rather than one fault at a time during the first decode.
    pub fn populate(&self, range: Range<usize>) {
        #[cfg(target_os = "linux")]
        match self.0.advise_range(Advice::PopulateRead, range.start, range.len()) {
            Ok(()) => return,
            // A touch would have raised SIGBUS.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EFAULT | libc::EHWPOISON)) => {
                return shield::note_damage(self);
            }
            // Linux has had the advice only since 5.14.
            Err(_) => (),
        }
        for byte in self.0[range].iter().step_by(SMALLEST_PAGE) {
            std::hint::black_box(*byte);
        }
    }

    /// Starts reading the pages in, and no others, without waiting for them.
    pub fn read_ahead(&self, range: Range<usize>) {
        for start in (range.start / SMALLEST_PAGE * SMALLEST_PAGE..range.end).step_by(HINT_BYTES) {
            // Only a hint: faults bring in what it does not.
            let _ = self.0.advise_range(Advice::WillNeed, start, HINT_BYTES.min(range.end - start));
        }
    }

    /// Has a fault read only its own page.
    pub fn expect_lookups(&self, range: Range<usize>) {
        let _ = self.0.advise_range(Advice::Random, range.start, range.len());
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        shield::forget(self);
    }
}

impl Deref for Mapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}
