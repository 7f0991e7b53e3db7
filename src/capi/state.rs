//! Saving and restoring a context's memory, whole or by sequence.

use std::ffi::c_char;
use std::io::{self, Read, Seek, SeekFrom};

use super::context::{llama_context, with_context};
use super::pointers::{borrow_mut, path, slice, slice_mut};
use super::types::{llama_seq_id, llama_token};
use crate::context::{Context, FileKind, StateExtent, StateFile};
use crate::error::Result;
use crate::memory::state::Reader;

/// "ggsn"
pub const LLAMA_FILE_MAGIC_GGSN: u32 = 0x6767_736e;
/// "ggsq"
pub const LLAMA_FILE_MAGIC_GGSQ: u32 = 0x6767_7371;

/// Starts a file from `llama_state_save_file`.
pub const LLAMA_SESSION_MAGIC: u32 = LLAMA_FILE_MAGIC_GGSN;
pub const LLAMA_SESSION_VERSION: u32 = 11;

/// Starts a file from `llama_state_seq_save_file`.
pub const LLAMA_STATE_SEQ_MAGIC: u32 = LLAMA_FILE_MAGIC_GGSQ;
pub const LLAMA_STATE_SEQ_VERSION: u32 = 4;

/// A combination of `LLAMA_STATE_SEQ_FLAGS_*`.
pub type llama_state_seq_flags = u32;

pub const LLAMA_STATE_SEQ_FLAGS_NONE: llama_state_seq_flags = 0;
/// The older name of `LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY`.
pub const LLAMA_STATE_SEQ_FLAGS_SWA_ONLY: llama_state_seq_flags = 1;
/// Only the SWA cache and the recurrent state, if the model has any. Restoring them cuts the sequence off
/// where they were saved.
pub const LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY: llama_state_seq_flags = 1;
/// No effect: the buffer holds all of the state.
pub const LLAMA_STATE_SEQ_FLAGS_ON_DEVICE: llama_state_seq_flags = 2;

const SESSION_FILE: FileKind = FileKind { magic: LLAMA_SESSION_MAGIC, version: LLAMA_SESSION_VERSION };
const SEQUENCE_FILE: FileKind = FileKind { magic: LLAMA_STATE_SEQ_MAGIC, version: LLAMA_STATE_SEQ_VERSION };

fn part(seq_id: llama_seq_id, flags: llama_state_seq_flags) -> StateExtent {
    if flags & LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY == 0 {
        StateExtent::Sequence(seq_id)
    } else {
        StateExtent::Checkpoint(seq_id)
    }
}

unsafe fn save(ctx: *mut llama_context, part: StateExtent, dst: *mut u8, size: usize) -> usize {
    // SAFETY: the caller's contract.
    unsafe {
        with_context(ctx, 0, |context| {
            // Some callers pass `SIZE_MAX` for a buffer that they know to be large enough.
            let len = size.min(context.state_len(part)?);
            context.save_state(part, slice_mut(dst, len, "dst")?)
        })
    }
}

/// A caller's buffer, borrowed piece by piece as it is read: its size too may be `SIZE_MAX`, which no slice can have.
struct LazyBuffer {
    start: *const u8,
    offset: usize,
}

impl Read for LazyBuffer {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        // SAFETY: a `Reader` stays within the size that the caller gave, and the caller's contract covers that.
        unsafe { self.start.add(self.offset).copy_to(bytes.as_mut_ptr(), bytes.len()) };
        self.offset += bytes.len();
        Ok(bytes.len())
    }
}

impl Seek for LazyBuffer {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let SeekFrom::Current(distance) = to else { return Err(io::ErrorKind::Unsupported.into()) };
        self.offset = self.offset.wrapping_add_signed(distance as isize);
        Ok(self.offset as u64)
    }
}

unsafe fn restore(ctx: *mut llama_context, part: StateExtent, src: *const u8, size: usize) -> usize {
    let restore = |context: &Context| {
        ensure!(!src.is_null(), "src is NULL");
        context.restore_state(part, Reader::new(LazyBuffer { start: src, offset: 0 }, size as u64))
    };
    // SAFETY: the caller's contract.
    unsafe { with_context(ctx, 0, restore) }
}

unsafe fn restore_file(
    context: &Context,
    part: StateExtent,
    file: StateFile,
    tokens_out: *mut llama_token,
    capacity: usize,
    count_out: *mut usize,
) -> Result<usize> {
    let count = file.token_count();
    // SAFETY: the caller's contract.
    let (tokens, count_out) = unsafe {
        (
            slice_mut(tokens_out, capacity.min(count), "tokens_out")?,
            borrow_mut(count_out, "n_token_count_out")?,
        )
    };
    context.restore_state_file(part, file, tokens).inspect(|_| *count_out = count)
}

/// The number of bytes that `llama_state_get_data` would write now.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_state_get_size(ctx: *mut llama_context) -> usize {
    // SAFETY: the caller's contract.
    unsafe { with_context(ctx, 0, |context| context.state_len(StateExtent::Whole)) }
}

/// Writes the memory of all sequences to a buffer. Outputs are not part of it. Returns the bytes written, or 0.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_state_get_data(
    ctx: *mut llama_context,
    dst: *mut u8,
    size: usize,
) -> usize {
    // SAFETY: the caller's contract.
    unsafe { save(ctx, StateExtent::Whole, dst, size) }
}

/// Replaces the memory with a saved one. Returns the bytes read, or 0 and changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_state_set_data(
    ctx: *mut llama_context,
    src: *const u8,
    size: usize,
) -> usize {
    // SAFETY: the caller's contract.
    unsafe { restore(ctx, StateExtent::Whole, src, size) }
}

/// Writes the memory and the caller's tokens to a file, which appears whole or not at all.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_state_save_file(
    ctx: *mut llama_context,
    path_session: *const c_char,
    tokens: *const llama_token,
    n_token_count: usize,
) -> bool {
    // SAFETY: the caller's contract.
    unsafe {
        with_context(ctx, false, |context| {
            let (path, tokens) =
                (path(path_session, "path_session")?, slice(tokens, n_token_count, "tokens")?);
            context.save_state_file(StateExtent::Whole, path, SESSION_FILE, tokens).map(|_| true)
        })
    }
}

/// Replaces the memory with that in a file, and gives the file's tokens. A file that is refused, such as one that is
/// damaged or of another model, changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_state_load_file(
    ctx: *mut llama_context,
    path_session: *const c_char,
    tokens_out: *mut llama_token,
    n_token_capacity: usize,
    n_token_count_out: *mut usize,
) -> bool {
    // SAFETY: the caller's contract.
    unsafe {
        with_context(ctx, false, |context| {
            let file = StateFile::open(path(path_session, "path_session")?, SESSION_FILE)?;
            restore_file(context, StateExtent::Whole, file, tokens_out, n_token_capacity, n_token_count_out)
                .map(|_| true)
        })
    }
}

/// The number of bytes that `llama_state_seq_get_data` would write now, or 0 if there is no such sequence.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_state_seq_get_size(
    ctx: *mut llama_context,
    seq_id: llama_seq_id,
) -> usize {
    // SAFETY: the caller's contract.
    unsafe { llama_state_seq_get_size_ext(ctx, seq_id, LLAMA_STATE_SEQ_FLAGS_NONE) }
}

/// Writes one sequence, or with -1 all, to a buffer. Returns the bytes written, or 0.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_state_seq_get_data(
    ctx: *mut llama_context,
    dst: *mut u8,
    size: usize,
    seq_id: llama_seq_id,
) -> usize {
    // SAFETY: the caller's contract.
    unsafe { save(ctx, StateExtent::Sequence(seq_id), dst, size) }
}

/// Replaces a sequence with a saved one, whatever id that had. Returns the bytes read, or 0 and changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_state_seq_set_data(
    ctx: *mut llama_context,
    src: *const u8,
    size: usize,
    dest_seq_id: llama_seq_id,
) -> usize {
    // SAFETY: the caller's contract.
    unsafe { restore(ctx, StateExtent::Sequence(dest_seq_id), src, size) }
}

/// `llama_state_seq_get_size` with flags.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_state_seq_get_size_ext(
    ctx: *mut llama_context,
    seq_id: llama_seq_id,
    flags: llama_state_seq_flags,
) -> usize {
    // SAFETY: the caller's contract.
    unsafe { with_context(ctx, 0, |context| context.state_len(part(seq_id, flags))) }
}

/// `llama_state_seq_get_data` with flags.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_state_seq_get_data_ext(
    ctx: *mut llama_context,
    dst: *mut u8,
    size: usize,
    seq_id: llama_seq_id,
    flags: llama_state_seq_flags,
) -> usize {
    // SAFETY: the caller's contract.
    unsafe { save(ctx, part(seq_id, flags), dst, size) }
}

/// `llama_state_seq_set_data` with the flags that the state was saved with.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_state_seq_set_data_ext(
    ctx: *mut llama_context,
    src: *const u8,
    size: usize,
    dest_seq_id: llama_seq_id,
    flags: llama_state_seq_flags,
) -> usize {
    // SAFETY: the caller's contract.
    unsafe { restore(ctx, part(dest_seq_id, flags), src, size) }
}

/// Writes one sequence and the caller's tokens to a file, which appears whole or not at all. Returns its size, or 0.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_state_seq_save_file(
    ctx: *mut llama_context,
    filepath: *const c_char,
    seq_id: llama_seq_id,
    tokens: *const llama_token,
    n_token_count: usize,
) -> usize {
    // SAFETY: the caller's contract.
    unsafe {
        with_context(ctx, 0, |context| {
            let (path, tokens) = (path(filepath, "filepath")?, slice(tokens, n_token_count, "tokens")?);
            context.save_state_file(StateExtent::Sequence(seq_id), path, SEQUENCE_FILE, tokens)
        })
    }
}

/// Replaces a sequence with that in a file, and gives the file's tokens. If `tokens_out` is NULL it only counts
/// them. Returns the bytes read, or 0. A file that is refused changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_state_seq_load_file(
    ctx: *mut llama_context,
    filepath: *const c_char,
    dest_seq_id: llama_seq_id,
    tokens_out: *mut llama_token,
    n_token_capacity: usize,
    n_token_count_out: *mut usize,
) -> usize {
    // SAFETY: the caller's contract.
    unsafe {
        with_context(ctx, 0, |context| {
            let file = StateFile::open(path(filepath, "filepath")?, SEQUENCE_FILE)?;
            if tokens_out.is_null() {
                *borrow_mut(n_token_count_out, "n_token_count_out")? = file.token_count();
                return Ok(StateFile::HEADER_BYTES);
            }
            restore_file(
                context,
                StateExtent::Sequence(dest_seq_id),
                file,
                tokens_out,
                n_token_capacity,
                n_token_count_out,
            )
        })
    }
}
