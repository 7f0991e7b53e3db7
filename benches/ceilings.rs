//! What the machine can do at most: `cargo bench --bench ceilings -- THREADS`.

mod common;

use llama::self_check::{Effort, on_threads};

/// Byte multiply-adds with no loads at all, by the instructions of the tier in use, and how many that was.
#[cfg(target_arch = "x86_64")]
fn multiply_bytes() -> Option<usize> {
    const ROUNDS: usize = 5_000_000;
    macro_rules! repeat {
        ($bytes:literal, $($step:literal),*) => {{
            // SAFETY: a CPU has the instructions of its tier, and the loop touches only registers that it declares.
            unsafe {
                std::arch::asm!(
                    "2:",
                    ".irp sum, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11",
                    $($step,)*
                    ".endr",
                    "dec rcx",
                    "jnz 2b",
                    "vzeroupper",
                    inout("rcx") ROUNDS => _,
                    clobber_abi("C"),
                    options(nomem, nostack),
                );
            }
            Some(ROUNDS * 12 * $bytes)
        }};
    }
    match llama::kernels::tier_name() {
        "avx2" => repeat!(32, "vpmaddubsw ymm13, ymm14, ymm15", "vpaddw ymm\\sum, ymm\\sum, ymm13", "nop"),
        "avx512-vnni" => repeat!(64, "vpdpbusd zmm\\sum, zmm14, zmm15"),
        _ => None,
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn multiply_bytes() -> Option<usize> {
    None
}

fn main() -> llama::error::Result<()> {
    let threads = common::threads();
    let effort = Effort { threads, bytes: threads * (256 << 20), trials: 7 };
    println!("bandwidth_gb_s {:.1}", effort.bandwidth()?);

    match multiply_bytes() {
        Some(count) => {
            let rate = effort.best_rate(threads * count, || on_threads(threads, |_| _ = multiply_bytes()))?;
            println!("int8_gmacs {rate:.1}");
        }
        None => eprintln!("the int8 rate is measured only for the avx2 and avx512-vnni tiers"),
    }
    Ok(())
}
