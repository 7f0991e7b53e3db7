//! Deciding whether `vmadot` may be used.

use llama_rs_error::Result;
use llama_rs_os::cpus::{self, Cores};
use llama_rs_os::once::Once;
use llama_rs_os::riscv::MatrixUnit;
use llama_rs_os::{child, log_info, log_warn};

use super::Rvv;

/// The unit of the cores that are said to have one, if it gives known answers on each of them.
pub fn checked(_proof_of_vectors: Rvv) -> Option<MatrixUnit> {
    static VERDICT: Once<Option<MatrixUnit>> = Once::new();
    *VERDICT.get_or_init(|| {
        let Some(cores) = cpus::init().matrix_cores() else {
            log_info!(
                "libllama-rs: the vmadot kernels are not used: no core in reach is known to have the unit"
            );
            return None;
        };
        let unit = cores.unit()?;
        let check = match unit {
            MatrixUnit::Ime1 => gives_known_answers::<4>,
            MatrixUnit::Ime2 => gives_known_answers::<8>,
        };
        // The unit tests emulate the instruction in their own handler of SIGILL.
        let traps = [libc::SIGBUS, libc::SIGSEGV, libc::SIGILL];
        let traps = &traps[..traps.len() - usize::from(cfg!(test))];
        let verdict: Result<()> =
            cores.run(|| child::passes_catching(traps, check)).and_then(|verdict| verdict);
        let warn = |error: &_| log_warn!("libllama-rs: the vmadot kernels are not used: on {cores}, {error}");
        verdict.inspect_err(warn).ok().map(|()| unit)
    })
}

impl Rvv {
    /// The unit, if the calling thread is held on its cores. The kernel is asked each time, since `taskset` or a
    /// changed cpuset may have let a worker out.
    pub(super) fn unit_of_this_thread(self) -> Option<MatrixUnit> {
        let is_held = || cpus::init().matrix_cores().is_some_and(Cores::hold_this_thread);
        self.unit.filter(|&unit| self.register_bytes() == register_bytes(side(unit)) && is_held())
    }
}

/// The rows and columns of a square of sums. Operands have as many rows, of twice as many bytes.
pub const fn side(unit: MatrixUnit) -> usize {
    match unit {
        MatrixUnit::Ime1 => 4,
        MatrixUnit::Ime2 => 8,
    }
}

const fn register_bytes(side: usize) -> usize {
    2 * side * side
}

/// Runs in a child process, since it may trap.
fn gives_known_answers<const SIDE: usize>() -> bool {
    let rvv = Rvv { zvfh: false, unit: None };
    // SAFETY: the length is checked first, and a trap ends only the child.
    rvv.register_bytes() == register_bytes(SIDE)
        && unsafe { gives_the_example::<SIDE>() && fills_a_square::<SIDE>() }
}

/// The example in SpacemiT's specification, which is for the smaller tile. The larger one is padded with zeros.
///
/// # Safety
///
/// As for [`multiply`].
pub unsafe fn gives_the_example<const SIDE: usize>() -> bool {
    let counting = |starts: [usize; 4], row: usize, at: usize| match starts.get(row) {
        Some(start) if at < 8 => (start + at) as i8,
        _ => 0,
    };
    let a = |row, at| counting([0, 1, 2, 4], row, at);
    let b = |row, at| if (row, at) == (3, 0) { 11 } else { counting([0, 1, 2, 3], row, at) };
    // SAFETY: the caller's promise.
    let square = unsafe { multiply::<SIDE>(a, b, 0) };
    square[0][..4] == [140, 168, 196, 224] && square[3][..4] == [252, 312, 372, 464]
}

/// The example shows neither signs, nor that products are added, nor all of the larger tile.
///
/// # Safety
///
/// As for [`multiply`].
unsafe fn fills_a_square<const SIDE: usize>() -> bool {
    const START: i32 = -1_000_003;
    let a = |row: usize, at: usize| (128 + 71 * row + 37 * at) as i8;
    let b = |row: usize, at: usize| (128 + 53 * row + 101 * at * (row + 1)) as i8;
    let dot = |i, j| (0..2 * SIDE).map(|at| i32::from(a(i, at)) * i32::from(b(j, at))).sum::<i32>();
    // SAFETY: the caller's promise.
    let square = unsafe { multiply::<SIDE>(a, b, START) };
    (0..SIDE).all(|i| (0..SIDE).all(|j| square[i][j] == START + dot(i, j)))
}

/// One `vmadot` of two operands, given by row and place, on a square that is filled with `start`.
///
/// # Safety
///
/// The thread's registers are as long as an operand.
unsafe fn multiply<const SIDE: usize>(
    a: impl Fn(usize, usize) -> i8,
    b: impl Fn(usize, usize) -> i8,
    start: i32,
) -> [[i32; SIDE]; SIDE] {
    use std::array::from_fn;
    let a: [[[i8; 2]; SIDE]; SIDE] = from_fn(|row| from_fn(|pair| from_fn(|at| a(row, 2 * pair + at))));
    let b: [[[i8; 2]; SIDE]; SIDE] = from_fn(|row| from_fn(|pair| from_fn(|at| b(row, 2 * pair + at))));
    let mut square = [[start; SIDE]; SIDE];
    // SAFETY: the operands are one register long and the square two.
    unsafe {
        vector!(
            macros: ["asm/vmadot.s"],
            code: ["vmadot_once"],
            in("a0") &a, in("a1") &b, in("a2") &mut square, out("t0") _,
        );
    }
    square
}
