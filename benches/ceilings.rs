//! What the machine can do at most: `cargo bench --bench ceilings -- THREADS`.

mod common;

use std::hint::black_box;

use llama::os::pages::Pages;

const BYTES_PER_THREAD: usize = 256 << 20;

/// Reads `streams` equal parts side by side, a few cache lines of each in turn.
fn read(words: &[u64], streams: usize) -> u64 {
    let turns = words.as_chunks::<32>().0;
    let len = turns.len() / streams;
    let mut sums = [0; 8];
    for index in 0..len {
        for stream in 0..streams {
            for line in turns[stream * len + index].as_chunks::<8>().0 {
                sums.iter_mut().zip(line).for_each(|(sum, word)| *sum ^= word);
            }
        }
    }
    sums.iter().fold(0, |all, sum| all ^ sum)
}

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

/// The best time for `work` on all threads at once.
fn best_seconds(threads: usize, work: impl Fn(usize) + Sync) -> f64 {
    let work = &work;
    common::best_seconds(7, || {
        std::thread::scope(|scope| (0..threads).for_each(|index| drop(scope.spawn(move || work(index)))));
    })
}

fn main() -> llama::error::Result<()> {
    let threads = common::threads();
    let mut pages = Pages::allocate(threads * BYTES_PER_THREAD, "the benchmark")?;
    pages.fill(1);
    let words: &[u64] = zerocopy::FromBytes::ref_from_bytes(&pages).expect("pages are aligned");
    let parts: Vec<&[u64]> = words.chunks(words.len() / threads).collect();
    let seconds =
        [1, 2, 4, 8].map(|streams| best_seconds(threads, |index| _ = black_box(read(parts[index], streams))));
    println!("bandwidth_gb_s {:.1}", pages.len() as f64 / seconds.into_iter().fold(f64::MAX, f64::min) / 1e9);

    match multiply_bytes() {
        Some(count) => {
            let seconds = best_seconds(threads, |_| _ = multiply_bytes());
            println!("int8_gmacs {:.1}", (threads * count) as f64 / seconds / 1e9);
        }
        None => eprintln!("the int8 rate is measured only with AVX2"),
    }
    Ok(())
}
