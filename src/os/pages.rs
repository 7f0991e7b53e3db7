//! Anonymous memory that costs nothing until it is written.

use std::ops::{Deref, DerefMut};

use memmap2::{MmapMut, MmapOptions, UncheckedAdvice};

use crate::error::{Error, Result};

const HUGE_PAGE: usize = 2 << 20;

/// Zeroed bytes that start on a huge-page boundary and use huge pages where the system has them.
pub struct Pages {
    map: MmapMut,
    start: usize,
    len: usize,
}

impl Pages {
    /// Memory that will all be written, so the system may refuse it now.
    pub fn allocate(len: usize, purpose: &str) -> Result<Self> {
        Self::map(&mut MmapOptions::new(), len, purpose)
    }

    /// Addresses only: more than the machine has is fine while most stays unwritten.
    pub fn reserve(len: usize, purpose: &str) -> Result<Self> {
        Self::map(MmapOptions::new().no_reserve_swap(), len, purpose)
    }

    fn map(options: &mut MmapOptions, len: usize, purpose: &str) -> Result<Self> {
        let slack = if len < HUGE_PAGE { 0 } else { HUGE_PAGE };
        let map = options.len(len.saturating_add(slack)).map_anon();
        let map = map.map_err(|_| Error::out_of_memory(len, purpose))?;
        let start = if slack == 0 { 0 } else { map.as_ptr().align_offset(HUGE_PAGE) };
        // Only a hint. It leaves out the tail, where a huge page would commit more than was asked for.
        #[cfg(target_os = "linux")]
        let _ = map.advise_range(memmap2::Advice::HugePage, start, len / HUGE_PAGE * HUGE_PAGE);
        Ok(Self { map, start, len })
    }

    /// Gives back the pages that lie wholly at or after `offset`. They read as zero afterwards.
    pub fn release_from(&mut self, offset: usize) {
        // SAFETY: `sysconf` has no preconditions.
        let page = usize::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).unwrap_or(HUGE_PAGE);
        let offset = offset.next_multiple_of(page);
        if offset < self.len {
            // SAFETY: the bytes change, but `&mut self` shows that nobody borrows them. A refusal only keeps them.
            let _ = unsafe {
                self.map.unchecked_advise_range(
                    UncheckedAdvice::DontNeed,
                    self.start + offset,
                    self.len - offset,
                )
            };
        }
    }

    /// Keeps the pages out of swap.
    pub fn lock(&self) -> std::io::Result<()> {
        // SAFETY: the range lies inside our own mapping, and locking leaves its contents alone.
        match unsafe { libc::mlock(self.as_ptr().cast(), self.len) } {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        }
    }
}

impl Deref for Pages {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map[self.start..][..self.len]
    }
}

impl DerefMut for Pages {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.map[self.start..][..self.len]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn released_pages_read_as_zero_and_earlier_ones_stay() {
        let mut pages = Pages::reserve(3 * HUGE_PAGE, "a test").unwrap();
        pages.fill(7);
        pages.release_from(HUGE_PAGE + 1);
        assert_eq!((pages[HUGE_PAGE], pages[2 * HUGE_PAGE]), (7, 0));
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        let error = Pages::reserve(usize::MAX / 4, "the cache").err().unwrap();
        assert!(error.to_string().contains("needed for the cache"), "{error}");
    }
}
