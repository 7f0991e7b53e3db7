//! The tokens that a context remembers.

use std::ffi::c_int;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::Arc;

use super::context::llama_context;
use super::guard::guard;
use super::log::defer_log;
use super::stock_program;
use super::types::{llama_pos, llama_seq_id};
use crate::error::Result;
use crate::memory::{ALL_POSITIONS, Memory, Movement};

/// The KV cache and the recurrent states of a context.
// It points to a `Memory`, which is only ever borrowed shared.
pub struct llama_memory_i(());

/// Valid for as long as its context. NULL stands for a memory that is always empty.
pub type llama_memory_t = *mut llama_memory_i;

/// Runs the body of an export on a memory. NULL is what an encoder has, and no error: it gives `absent`.
unsafe fn with_memory<T>(
    mem: llama_memory_t,
    absent: T,
    failure: T,
    body: impl FnOnce(&Memory) -> Result<T>,
) -> T {
    // SAFETY: by the caller's contract it is null or from `llama_get_memory`, and its context is alive.
    unsafe { mem.cast::<Memory>().as_ref() }
        .map_or(absent, |memory| guard(failure, || defer_log(|| body(memory))))
}

/// A negative bound is no bound.
fn positions(p0: llama_pos, p1: llama_pos) -> Range<i32> {
    p0.max(0)..if p1 < 0 { ALL_POSITIONS.end } else { p1 }
}

/// The memory of a context, or NULL if its model keeps none.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_get_memory(ctx: *const llama_context) -> llama_memory_t {
    // SAFETY: the caller's contract.
    let memory = unsafe { ctx.as_ref() }.and_then(|ctx| ctx.context.memory());
    memory.map_or(null_mut(), |memory| Arc::as_ptr(memory).cast_mut().cast())
}

/// Removes every token, and gives the memory back to the system. That erases the data whatever `data` is.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_memory_clear(mem: llama_memory_t, data: bool) {
    let _ = data;
    // SAFETY: the caller's contract.
    unsafe { with_memory(mem, (), (), |memory| memory.clear()) }
}

/// Removes the tokens at positions from `p0` up to but not including `p1` from a sequence, or from all if `seq_id`
/// is negative. Here and below a negative bound is no bound. Returns false if there is no such sequence,
/// or if a recurrent model would have to go back into a restored state that does not name its tokens.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_memory_seq_rm(
    mem: llama_memory_t,
    seq_id: llama_seq_id,
    p0: llama_pos,
    p1: llama_pos,
) -> bool {
    let sequence = (seq_id >= 0).then_some(seq_id);
    // SAFETY: the caller's contract.
    unsafe {
        with_memory(mem, true, false, |memory| memory.remove(sequence, positions(p0, p1)).map(|()| true))
    }
}

/// Shares the tokens at these positions with another sequence. Without `kv_unified` they replace what it had there.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_memory_seq_cp(
    mem: llama_memory_t,
    seq_id_src: llama_seq_id,
    seq_id_dst: llama_seq_id,
    p0: llama_pos,
    p1: llama_pos,
) {
    // SAFETY: the caller's contract.
    unsafe { with_memory(mem, (), (), |memory| memory.copy(seq_id_src, seq_id_dst, positions(p0, p1))) }
}

/// Empties the other sequences. Without `kv_unified` each has a cache of its own, and nothing changes unless the
/// model is recurrent.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_memory_seq_keep(mem: llama_memory_t, seq_id: llama_seq_id) {
    // SAFETY: the caller's contract.
    unsafe { with_memory(mem, (), (), |memory| memory.keep_only(seq_id)) }
}

/// Adds `delta` to the positions of these tokens, and removes those that become negative. With `kv_unified`, a
/// token that several sequences share moves in all of them.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_memory_seq_add(
    mem: llama_memory_t,
    seq_id: llama_seq_id,
    p0: llama_pos,
    p1: llama_pos,
    delta: llama_pos,
) {
    // SAFETY: the caller's contract.
    unsafe {
        with_memory(mem, (), (), |memory| memory.reposition(seq_id, positions(p0, p1), Movement::Add(delta)))
    }
}

/// Divides the positions of these tokens by `d`, which must be positive, rounding down. M-RoPE pictures
/// cannot be divided.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_memory_seq_div(
    mem: llama_memory_t,
    seq_id: llama_seq_id,
    p0: llama_pos,
    p1: llama_pos,
    d: c_int,
) {
    // SAFETY: the caller's contract.
    unsafe {
        with_memory(mem, (), (), |memory| memory.reposition(seq_id, positions(p0, p1), Movement::Divide(d)))
    }
}

/// The lowest position in a sequence, or with SWA the lowest that the memory has kept or can bring
/// back. -1 if the sequence is empty or there is none such.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_memory_seq_pos_min(
    mem: llama_memory_t,
    seq_id: llama_seq_id,
) -> llama_pos {
    let lowest = |memory: &Memory| {
        let width = memory.layout().swa.as_ref().map_or(0, |window| window.width);
        Ok(match memory.lowest_position(seq_id)? {
            Some(lowest @ 1..) => lowest.saturating_add(stock_program::hidden_window(width)),
            lowest => lowest.unwrap_or(-1),
        })
    };
    // SAFETY: the caller's contract.
    unsafe { with_memory(mem, -1, -1, lowest) }
}

/// The highest position in a sequence, or -1 if it is empty or there is no such sequence.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_memory_seq_pos_max(
    mem: llama_memory_t,
    seq_id: llama_seq_id,
) -> llama_pos {
    // SAFETY: the caller's contract.
    unsafe { with_memory(mem, -1, -1, |memory| Ok(memory.highest_position(seq_id)?.unwrap_or(-1))) }
}

/// Whether `llama_memory_seq_add` and `llama_memory_seq_div` are fit for use. False for NULL, and for SWA
/// without `swa_full`: a move may then make the next batch compute the whole sequence again.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_memory_can_shift(mem: llama_memory_t) -> bool {
    // SAFETY: the caller's contract.
    unsafe { with_memory(mem, false, false, |memory| Ok(!memory.layout().trims_window())) }
}
