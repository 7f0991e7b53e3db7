//! What the machine can do at most: `cargo bench --bench ceilings -- THREADS`.

mod common;

use llama::self_check::{Effort, on_threads};

/// Byte multiply-adds into 16-bit sums with no loads at all, and how many that was.
#[cfg(target_arch = "x86_64")]
fn multiply_bytes() -> Option<usize> {
    const ROUNDS: usize = 10_000_000;
    is_x86_feature_detected!("avx2").then(|| {
        // SAFETY: the CPU has AVX2, and the loop touches only the registers that it declares.
        unsafe {
            std::arch::asm!(
                "2:",
                ".irp sum, 0, 1, 2, 3, 4, 5, 6, 7",
                "vpmaddubsw ymm8, ymm14, ymm15",
                "vpaddw ymm\\sum, ymm\\sum, ymm8",
                "nop",
                ".endr",
                "dec rcx",
                "jnz 2b",
                "vzeroupper",
                inout("rcx") ROUNDS => _,
                clobber_abi("C"),
                options(nomem, nostack),
            );
        }
        ROUNDS * 8 * 32
    })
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
        None => eprintln!("the int8 rate is measured only with AVX2"),
    }
    Ok(())
}
