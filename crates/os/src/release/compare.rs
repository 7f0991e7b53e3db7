//! Comparing the structs that a stock library returns with ours.
//!
//! A field that is added, removed or moved shifts the values behind it, and mostly the size. The stock library is
//! loaded in a child process, so that neither it nor the libraries that it needs leave a trace in the host.

use std::ffi::{CStr, CString};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::Duration;

use super::object::LoadedObject;
use super::returned::{self, returned_bytes};
use crate::loaded::Library;

const FUNCTIONS: [&CStr; 4] = [
    c"llama_batch_get_one",
    c"llama_model_default_params",
    c"llama_context_default_params",
    c"llama_model_quantize_default_params",
];
/// The child hangs if another thread of the host held one of the loader's locks.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CompareDepth {
    Sizes,
    Bytes,
}

/// `None` also if the stock library cannot be asked.
pub fn difference(stock: &Path, ours: &LoadedObject, depth: CompareDepth) -> Option<String> {
    let (name, ours) = (CString::new(stock.as_os_str().as_bytes()).ok()?, ours.library()?);
    let compare = || {
        // SAFETY: but for us, the program would have loaded this library.
        let libraries = [&unsafe { Library::open(&name, libc::RTLD_LOCAL) }?, &ours];
        FUNCTIONS.into_iter().find_map(|function| {
            // SAFETY: in every release, each returns a struct and takes at most a pointer and a count.
            let [theirs, ours] =
                libraries.map(|library| Some(unsafe { returned_bytes(library.address(function)?) }));
            let difference = of_structs(&theirs?, &ours?, depth)?;
            Some(format!("its {}() returns {difference}", function.to_string_lossy()))
        })
    };
    in_child(compare).ok().flatten()
}

fn of_structs(theirs: &[Option<u8>], ours: &[Option<u8>], depth: CompareDepth) -> Option<String> {
    let [their_size, our_size] = [theirs, ours].map(returned::size);
    if their_size != our_size {
        return Some(format!("{their_size} bytes, not {our_size}"));
    }
    let differs = |pair| matches!(pair, (&Some(theirs), &Some(ours)) if theirs != ours);
    let offset = theirs.iter().zip(ours).position(differs).filter(|_| depth == CompareDepth::Bytes)?;
    Some(format!("another value at byte {offset}"))
}

/// The answer is one line, not an exit status, since the host may ignore or reap children itself.
fn in_child(work: impl FnOnce() -> Option<String>) -> io::Result<Option<String>> {
    let (ours, mut theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(PATIENCE))?;
    // SAFETY: the child never returns, and the C library keeps its allocator and its loader usable there.
    let child = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()),
        0 => {
            block_signals();
            let answer = catch_unwind(AssertUnwindSafe(work)).ok().flatten().unwrap_or_default();
            let _ = theirs.write_all(format!("{answer}\n").as_bytes());
            // SAFETY: it has no preconditions, and runs none of the host's exit handlers.
            unsafe { libc::_exit(0) }
        }
        child => child,
    };
    drop(theirs);
    let answer = BufReader::new(ours).lines().next().transpose();
    // SAFETY: a child that has neither answered nor closed its socket is still ours. No status is asked for.
    unsafe {
        if answer.is_err() {
            libc::kill(child, libc::SIGKILL);
        }
        while libc::waitpid(child, std::ptr::null_mut(), 0) == -1
            && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
        {}
    }
    Ok(answer?.filter(|line| !line.is_empty()))
}

/// Keeps the host's handlers from running.
fn block_signals() {
    // SAFETY: `sigfillset` initializes the set.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&raw mut all);
        libc::sigprocmask(libc::SIG_SETMASK, &raw const all, std::ptr::null_mut());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_is_no_difference_and_a_bridged_build_may_have_other_defaults() {
        let ours = [Some(1), None, Some(2)];
        assert_eq!(of_structs(&[Some(1), Some(9), Some(2), Some(0)], &ours, CompareDepth::Bytes), None);
        assert_eq!(
            of_structs(&[Some(1), None, Some(3)], &ours, CompareDepth::Bytes).unwrap(),
            "another value at byte 2"
        );
        assert_eq!(of_structs(&[Some(1), None, Some(3)], &ours, CompareDepth::Sizes), None);
        assert_eq!(of_structs(&[Some(1); 9], &ours, CompareDepth::Sizes).unwrap(), "16 bytes, not 8");
    }
}
