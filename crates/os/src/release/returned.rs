//! Calling a function that returns a struct of unknown layout. The swap command shares this file.

use std::ffi::c_void;
use std::hint::black_box;
use std::ptr::NonNull;

/// Far more than any struct of parameters takes.
const ROOM: usize = 4096;
/// For a function that takes tokens and their count. One without parameters never sees them.
static TOKENS: [i32; 7] = [0; _];

#[repr(C, align(64))]
struct ReturnSlot([u8; ROOM]);

/// The struct's bytes up to the last one written. Padding is `None`: it is told by calling twice over memory that was
/// filled differently.
///
/// # Safety
///
/// The function must return a struct, and take nothing, or tokens and their count.
pub unsafe fn returned_bytes(function: NonNull<c_void>) -> Vec<Option<u8>> {
    let [(first, register), (second, _)] = [0xa5, 0x5a].map(|filler| {
        let mut room = ReturnSlot([filler; ROOM]);
        fill_stack(filler);
        // SAFETY: the caller's contract, and there is room for the struct.
        let register = unsafe { call_into(function.as_ptr(), &mut room) };
        (room.0, register)
    });
    let mut bytes: Vec<_> = first.iter().zip(second).map(|(&a, b)| (a == b).then_some(a)).collect();
    match bytes.iter().rposition(Option::is_some) {
        Some(last) => bytes.truncate(last + 1),
        // A small struct comes back in a register, of which only the first byte is sure to be part of it.
        None => bytes = vec![Some(register as u8)],
    }
    bytes
}

/// A struct with a pointer ends on a pointer's boundary, whether or not its last bytes were written.
pub fn size(bytes: &[Option<u8>]) -> usize {
    bytes.len().next_multiple_of(size_of::<usize>())
}

/// For a function that builds its result on the stack and copies it out, padding and all.
#[inline(never)]
fn fill_stack(filler: u8) {
    black_box(&mut [filler; 4 * ROOM]);
}

/// Calls a function that returns a struct, with `room` as the place for it. Returns the first result register.
#[cfg(not(target_arch = "aarch64"))]
unsafe fn call_into(function: *mut c_void, room: &mut ReturnSlot) -> usize {
    type Function = extern "C" fn(*mut ReturnSlot, *const i32, usize) -> usize;
    // SAFETY: the place for a large result is a hidden first argument.
    unsafe { std::mem::transmute::<*mut c_void, Function>(function)(room, TOKENS.as_ptr(), TOKENS.len()) }
}

#[cfg(target_arch = "aarch64")]
unsafe fn call_into(function: *mut c_void, room: &mut ReturnSlot) -> usize {
    let result;
    // SAFETY: the place for a large result is passed in x8.
    unsafe {
        std::arch::asm!(
            "blr {}",
            in(reg) function,
            in("x8") room,
            inlateout("x0") TOKENS.as_ptr() as usize => result,
            in("x1") TOKENS.len(),
            clobber_abi("C"),
        );
    }
    result
}
