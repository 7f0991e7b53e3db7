//! Each matrix and attention kernel alone: `cargo bench --bench kernels -- [THREADS] [TYPE...]`.

mod common;

use llama::error::Result;
use llama::kernels::check::weight_types;
use llama::kernels::{self, CACHE_TYPES};
use llama::quant::TensorType;
use llama::self_check::{Effort, attention_table, matrix_table};

fn main() -> Result<()> {
    let named: Vec<TensorType> = TensorType::ALL
        .iter()
        .copied()
        .filter(|ty| std::env::args().any(|name| name.eq_ignore_ascii_case(ty.name())))
        .collect();
    let is_wanted = |ty: &TensorType| named.is_empty() || named.contains(ty);
    let effort = Effort { threads: common::threads(), bytes: 256 << 20, trials: 5 };
    let print = &mut |line: &str| println!("{line}");

    println!("{} kernels, {} threads\n", kernels::tier_name(), effort.threads);
    matrix_table(effort, weight_types().filter(is_wanted), &[4, 16, 256], print)?;
    println!();
    attention_table(effort, CACHE_TYPES.into_iter().filter(is_wanted), 3000, &[1, 64], print)
}
