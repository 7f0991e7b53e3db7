//! What a binding or a compatibility layer needs and `llama.h` does not give it.

use std::ffi::{c_char, c_void};

use super::context::{llama_context, set, with_context};
use super::guard::{call_host, guard, report};
use super::memory::llama_memory_t;
use super::pointers::{borrow_mut, text};
use super::types::{llama_pos, llama_seq_id};
use crate::context::BatchRules;
use crate::memory::Memory;
use crate::os::grow::Grow;

/// Is told that a cell of the cache holds a token of a sequence.
pub type llama_rs_cell_callback = Option<
    unsafe extern "C-unwind" fn(cell: i32, pos: llama_pos, seq_id: llama_seq_id, user_data: *mut c_void),
>;

/// Reports a wrapper's own error as the library reports its own: to the log and to `llama_rs_last_error`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_rs_report_error(cause: *const c_char) {
    // SAFETY: the caller's contract.
    guard((), || unsafe { text(cause, "the cause") }.map(|cause| report(&String::from_utf8_lossy(cause))));
}

/// Loosens what `llama_decode` accepts. With `gaps`, the positions of a sequence need only never decrease. With
/// `any_sequence`, a unified cache takes every id below `llama_max_parallel_sequences`, whatever `n_seq_max` is.
/// Models with a recurrent state keep the strict rules.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_rs_set_batch_rules(
    ctx: *mut llama_context,
    gaps: bool,
    any_sequence: bool,
) {
    // SAFETY: the caller's contract.
    unsafe { set(ctx, |controls| controls.rules = BatchRules { gaps, any_sequence }) }
}

/// Calls `visit` for each cell in use, in ascending order, and once for each sequence that the cell belongs to.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_rs_memory_visit(
    mem: llama_memory_t,
    visit: llama_rs_cell_callback,
    user_data: *mut c_void,
) {
    guard((), || {
        // SAFETY: by the caller's contract it is null or from `llama_get_memory`, and its context is alive.
        let (Some(memory), Some(visit)) = (unsafe { mem.cast::<Memory>().as_ref() }, visit) else {
            return Ok(());
        };
        // Listed first, so that the callback may ask the memory questions.
        let mut tokens = Vec::new();
        let ledger = memory.ledger();
        let cells = ledger.cells();
        for sequence in 0..cells.capacity().sequence_ids() {
            let token = |&cell: &u32| (cell as i32, cells.get(cell).position(), sequence as i32);
            tokens.try_extend(cells.sequence(sequence).iter().map(token), "the list of cells")?;
        }
        drop(ledger);
        tokens.sort_unstable();
        for (cell, pos, sequence) in tokens {
            // SAFETY: the caller gave this function and its data.
            call_host(|| unsafe { visit(cell, pos, sequence, user_data) });
        }
        Ok(())
    });
}

/// The bytes of the host's memory that a context needs for its model's weights, for a full cache, and for computing. False on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn llama_rs_context_bytes(
    ctx: *const llama_context,
    weights: *mut usize,
    cache: *mut usize,
    compute: *mut usize,
) -> bool {
    // SAFETY: the caller's contract.
    unsafe {
        with_context(ctx, false, |context| {
            let used = context.memory_use();
            *borrow_mut(weights, "weights")? = used.model;
            *borrow_mut(cache, "cache")? = used.context;
            *borrow_mut(compute, "compute")? = used.compute;
            Ok(true)
        })
    }
}
