//! Each matrix and attention kernel alone: `cargo bench --bench kernels -- [THREADS] [TYPE...]`.
//!
//! Weights and caches are far larger than the CPU's caches, as a model's are.

mod common;

use llama::error::Result;
use llama::exec::{Affine, Executor, Finish, HeadSteps, Matrix, Rows, Target};
use llama::kernels::check::{Random, weight_types};
use llama::kernels::{self, CACHE_TYPES, LANES, panel_bytes};
use llama::memory::store::{CacheShape, KvStore, Side};
use llama::os::pages::Pages;
use llama::quant::TensorType;

const ROWS: usize = 3072;
const COLS: usize = 1536;
const WEIGHT_BYTES: usize = 256 << 20;

/// Weight bytes a second for one token, multiply-adds a second for more.
fn matrix_rates(executor: &mut Executor, ty: TensorType) -> Result<Vec<f64>> {
    let mut random = Random::default();
    let sample =
        Matrix { ty, rows: ROWS, cols: COLS, bytes: &random.weights(ty, ROWS * COLS), packed: false };
    let size = ROWS / LANES * panel_bytes(ty, COLS);
    let mut pages = Pages::allocate(WEIGHT_BYTES / size * size, "the benchmark")?;
    let mut rates = Vec::new();
    for (packed, tokens) in [(false, 1), (true, 1), (true, 4), (true, 16), (true, 256)] {
        for bytes in pages.chunks_exact_mut(size) {
            if packed { kernels::active().pack(sample, bytes) } else { bytes.copy_from_slice(sample.bytes) }
        }
        let count = (pages.len() / size).min(1024 / tokens);
        let (values, mut out) = (random.floats(tokens * COLS), vec![0.0; tokens * ROWS]);
        let mut matrices = pages.chunks_exact(size).cycle();
        let seconds = common::best_seconds(9, || {
            for bytes in matrices.by_ref().take(count) {
                let affine = Affine { matrix: Matrix { bytes, packed, ..sample }, scale: 1.0, bias: None };
                executor
                    .project(Rows::plain(&values), [Target::new(affine, Finish::Store, &mut out)])
                    .expect("memory");
            }
        });
        rates.push((count * if tokens == 1 { size } else { tokens * ROWS * COLS }) as f64 / seconds / 1e9);
    }
    Ok(rates)
}

/// Multiply-adds a second, for one token and for 64, in the shape of Qwen3-0.6B at depth 3000.
fn attention_rates(executor: &mut Executor, ty: TensorType) -> Result<Vec<f64>> {
    let (n_layer, n_head, dim, depth) = (28, 16, 128, 3000);
    let shape = CacheShape {
        n_layer,
        n_head_kv: 8,
        head_dim_k: dim,
        head_dim_v: dim,
        type_k: ty,
        type_v: ty,
        rotate: true,
    };
    let (mut cache, mut random) = (KvStore::new(shape, depth)?, Random::default());
    let (cells, heads): (Vec<u32>, _) =
        ((0..depth as u32).collect(), random.floats(depth * shape.n_head_kv * dim));
    for (layer, side) in (0..n_layer).flat_map(|layer| [(layer, Side::Key), (layer, Side::Value)]) {
        executor.store(&mut cache, layer, side, &cells, HeadSteps::default(), &heads)?;
    }
    let rate = |(tokens, layers): (usize, usize)| {
        let (queries, spans) = (random.floats(tokens * n_head * dim), vec![0..depth; tokens]);
        let mut out = queries.clone();
        let seconds = common::best_seconds(7, || {
            for layer in 0..layers {
                executor
                    .attend((&cache, layer), (&cells, &spans), HeadSteps::default(), &queries, &mut out)
                    .expect("memory");
            }
        });
        (2 * layers * depth * queries.len()) as f64 / seconds / 1e9
    };
    Ok([(1, n_layer), (64, 2)].map(rate).to_vec())
}

fn table(
    heading: &str,
    types: impl Iterator<Item = TensorType>,
    rates: fn(&mut Executor, TensorType) -> Result<Vec<f64>>,
) -> Result<()> {
    let named: Vec<String> =
        std::env::args().filter(|name| TensorType::ALL.iter().any(|ty| ty.name() == name)).collect();
    println!("\n| {heading} |\n{}|", "|---".repeat(heading.split('|').count()));
    for ty in types.filter(|ty| named.is_empty() || named.iter().any(|name| name == ty.name())) {
        let rates = Executor::default().run(common::threads(), |executor| rates(executor, ty))?;
        println!("| {ty} |{}", rates.iter().map(|rate| format!(" {rate:.1} |")).collect::<String>());
    }
    Ok(())
}

fn main() -> Result<()> {
    println!("{} kernels, {} threads", kernels::tier_name(), common::threads());
    let heading =
        "Weights | 1 token, file layout (GB/s) | 1 token (GB/s) | 4 (GMAC/s) | 16 (GMAC/s) | 256 (GMAC/s)";
    table(heading, weight_types(), matrix_rates)?;
    table("Cache | 1 token (GMAC/s) | 64 (GMAC/s)", CACHE_TYPES.into_iter(), attention_rates)
}
