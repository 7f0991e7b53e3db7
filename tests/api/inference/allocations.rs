//! Generating allocates nothing once it is under way.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use llama::capi::batch::{llama_batch_get_one, llama_decode};
use llama::capi::memory::llama_memory_clear;
use llama::capi::outputs::llama_get_logits_ith;

use crate::support::session::Session;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn only_the_lists_of_cells_grow_with_the_tokens() {
    let session = Session::new(|_| ());
    let generate = |count| {
        let before = ALLOCATIONS.get();
        for _ in 0..count {
            assert_eq!(unsafe { llama_decode(session.ctx, llama_batch_get_one(&mut 5, 1)) }, 0);
            assert!(!unsafe { llama_get_logits_ith(session.ctx, -1) }.is_null());
        }
        ALLOCATIONS.get() - before
    };
    generate(64);
    unsafe { llama_memory_clear(session.memory, false) };
    // The lists double, and have just done so.
    generate(33);
    assert_eq!(generate(30), 0);
}
