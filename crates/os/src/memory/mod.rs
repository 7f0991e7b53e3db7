//! How much memory the process can still use. Linux grants addresses freely and kills a process that then writes
//! to too many, so whoever is about to use much memory asks here first.

mod room;

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use room::Room;

use llama_rs_error::{Error, ErrorKind, Result};

use super::cpus::setting;

/// Left for code, stacks, small allocations and the lag of the kernel's counters.
const MARGIN: usize = 16 << 20;
/// Claims are granted without a look until they add up to this.
const UNCHECKED: usize = 1 << 20;

static CLAIMS: Claims = Claims::new();

/// The RAM that the system has available, or that the tightest of our control groups leaves if that is less.
pub fn available() -> usize {
    Room::read("").ram.saturating_sub(CLAIMS.outstanding())
}

/// Fails unless there is room for `bytes` more, in RAM or swap. It allocates nothing unless it fails.
pub fn claim(bytes: usize, purpose: &str) -> Result<Claim<'static>> {
    let lenient = || setting("LLAMA_RS_CHECK_MEMORY", |text| Ok(text == "0")) == Some(true);
    CLAIMS
        .claim(bytes, purpose, || Room::read("").with_swap)
        .or_else(|error| if lenient() { Ok(Claim { claims: &CLAIMS, bytes: 0 }) } else { Err(error) })
}

/// It has no lock, which a forked child could inherit from a thread that it does not have.
struct Claims {
    /// The process whose claims these are, or 0 before the first.
    owner: AtomicU32,
    /// Granted, but not yet written to and so not yet in the kernel's counters.
    outstanding: AtomicUsize,
    /// Granted since the last look at those counters.
    unchecked: AtomicUsize,
}

/// Memory that is about to be written to. It counts as used until this is dropped.
#[must_use]
pub struct Claim<'a> {
    claims: &'a Claims,
    bytes: usize,
}

impl Claims {
    const fn new() -> Self {
        Self { owner: AtomicU32::new(0), outstanding: AtomicUsize::new(0), unchecked: AtomicUsize::new(0) }
    }

    fn outstanding(&self) -> usize {
        // The threads that would settle the parent's claims are not in a forked child.
        let process = std::process::id();
        if ![0, process].contains(&self.owner.swap(process, SeqCst)) {
            self.outstanding.store(0, SeqCst);
        }
        self.outstanding.load(SeqCst)
    }

    fn claim(&self, bytes: usize, purpose: &str, room: impl FnOnce() -> usize) -> Result<Claim<'_>> {
        let earlier = self.outstanding();
        let add_if_small = |sum| (bytes < UNCHECKED - sum).then(|| sum + bytes);
        if self.unchecked.fetch_update(SeqCst, SeqCst, add_if_small).is_ok() {
            self.outstanding.fetch_add(bytes, SeqCst);
            return Ok(Claim { claims: self, bytes });
        }
        let room = room().saturating_sub(MARGIN);
        // What was settled during the look may have come too late for it.
        let left = |outstanding: usize| room.saturating_sub(outstanding.max(earlier));
        let add_if_it_fits = |outstanding| (bytes <= left(outstanding)).then(|| outstanding + bytes);
        self.outstanding.fetch_update(SeqCst, SeqCst, add_if_it_fits).map_err(|outstanding| {
            let (needed, left) =
                (Error::out_of_memory(bytes, purpose), left(outstanding) as f64 / f64::from(1 << 20));
            Error::new(ErrorKind::OutOfMemory, format!("{needed}, but only {left:.1} MiB are left"))
        })?;
        self.unchecked.store(0, SeqCst);
        Ok(Claim { claims: self, bytes })
    }
}

impl Claim<'_> {
    /// Says that this much of it has been written to.
    pub fn settle(&mut self, bytes: usize) {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        // A claim from before a fork is no longer counted in the child.
        let _ = self.claims.outstanding.fetch_update(SeqCst, SeqCst, |all| Some(all.saturating_sub(bytes)));
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.settle(self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn a_claim_counts_against_others_until_it_is_settled() {
        let (claims, room) = (Claims::new(), || MARGIN + 100 * MIB);
        let mut first = claims.claim(70 * MIB, "one", room).unwrap();
        let error = claims.claim(40 * MIB, "another", room).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        assert_eq!(
            error.to_string(),
            "out of memory: 40.0 MiB needed for another, but only 30.0 MiB are left"
        );
        first.settle(10 * MIB);
        drop((claims.claim(40 * MIB, "another", room).unwrap(), first));
        assert_eq!(claims.outstanding(), 0);
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_forked_child_neither_waits_for_its_parents_claims_nor_counts_them() {
        static CLAIMS: Claims = Claims::new();
        fn is_granted() -> bool {
            CLAIMS.claim(70 * MIB, "the child", || MARGIN + 100 * MIB).is_ok()
        }
        let _held = CLAIMS.claim(70 * MIB, "one", || usize::MAX).unwrap();
        let fork_meanwhile = || crate::child::passes(is_granted).map(|()| usize::MAX).unwrap();
        drop(CLAIMS.claim(MIB, "another", fork_meanwhile).unwrap());
        assert!(!is_granted());
    }

    #[test]
    fn small_claims_are_checked_once_they_add_up() {
        let claims = Claims::new();
        let granted = (0..100).filter(|_| claims.claim(UNCHECKED / 8, "a buffer", || 0).is_ok());
        assert_eq!(granted.count(), 7);
    }
}
