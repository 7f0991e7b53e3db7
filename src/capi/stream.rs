//! A GGUF that a caller hands over as a C stream.

use std::io;
use std::os::fd::BorrowedFd;

use libc::FILE;

use crate::error::{Result, Within};
use crate::os::grow::Grow;
use crate::source::{Access, Source};

/// Opens the GGUF that starts at the stream's position.
pub unsafe fn open(stream: *mut FILE, access: Access) -> Result<Source> {
    ensure!(!stream.is_null(), "file is NULL");
    // SAFETY: by the caller's contract the stream is open. Flushing puts what was written to it into the file.
    let (descriptor, position) = unsafe {
        libc::fflush(stream);
        (libc::fileno(stream), libc::ftello(stream))
    };
    match u64::try_from(position) {
        Ok(position) if descriptor >= 0 => {
            // SAFETY: the stream keeps the descriptor open during this call.
            let file = unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned()?;
            Source::from_file(file.into(), position, access)
        }
        // A pipe, or a stream over memory.
        // SAFETY: the caller's contract.
        _ => Source::from_bytes(unsafe { read_to_end(stream) }?, access),
    }
}

unsafe fn read_to_end(stream: *mut FILE) -> Result<Vec<u8>> {
    const CHUNK: usize = 16 << 20;
    let mut bytes = Vec::new();
    loop {
        let len = bytes.len();
        bytes.try_resize(len + CHUNK, 0, "a copy of the stream")?;
        // SAFETY: the stream is open, and the vector has room for a chunk.
        let (count, failed) = unsafe {
            (libc::fread(bytes[len..].as_mut_ptr().cast(), 1, CHUNK, stream), libc::ferror(stream) != 0)
        };
        bytes.truncate(len + count);
        if failed {
            return Err(io::Error::last_os_error()).within(|| "cannot read the stream");
        }
        // Anything else is refused by its first bytes, and might never end.
        if count < CHUNK || !bytes.starts_with(b"GGUF") {
            return Ok(bytes);
        }
    }
}
