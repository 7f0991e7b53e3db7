//! Kernel speeds as Markdown tables that also line up in a terminal.

use super::{Effort, MatmulCase, Print};
use crate::error::Result;
use crate::quant::TensorType;

/// One token in both layouts, then each size of batch.
pub fn matrix_table(
    effort: Effort,
    types: impl Iterator<Item = TensorType>,
    batches: &[usize],
    print: Print,
) -> Result<()> {
    let packed = [1].iter().chain(batches).map(|&tokens| MatmulCase { packed: true, tokens });
    let products: Vec<MatmulCase> =
        [MatmulCase { packed: false, tokens: 1 }].into_iter().chain(packed).collect();
    let heading = |product: &MatmulCase| match product {
        MatmulCase { packed: false, .. } => "1 token, file layout (GB/s)".to_owned(),
        MatmulCase { tokens: 1, .. } => "1 token (GB/s)".to_owned(),
        MatmulCase { tokens, .. } => format!("{tokens} tokens (GMAC/s)"),
    };
    let headings: Vec<String> = products.iter().map(heading).collect();
    table("Weights", &headings, types, |ty| effort.matrix_rates(ty, &products), print)
}

pub fn attention_table(
    effort: Effort,
    types: impl Iterator<Item = TensorType>,
    depth: usize,
    batches: &[usize],
    print: Print,
) -> Result<()> {
    let heading = |&tokens: &usize| format!("{tokens} token{} (GMAC/s)", if tokens == 1 { "" } else { "s" });
    let headings: Vec<String> = batches.iter().map(heading).collect();
    let corner = format!("Cache of {depth}");
    table(&corner, &headings, types, |ty| effort.attention_rates(ty, depth, batches), print)
}

fn table(
    corner: &str,
    headings: &[String],
    types: impl Iterator<Item = TensorType>,
    rates: impl Fn(TensorType) -> Result<Vec<f64>>,
    print: Print,
) -> Result<()> {
    print(&format!("| {corner} | {} |", headings.join(" | ")));
    let rules: Vec<String> = headings.iter().map(|heading| "-".repeat(heading.len())).collect();
    print(&format!("| {} | {} |", "-".repeat(corner.len()), rules.join(" | ")));
    for ty in types {
        let cell = |(rate, heading): (f64, &String)| format!("{rate:>0$.1}", heading.len());
        let cells: Vec<String> = rates(ty)?.into_iter().zip(headings).map(cell).collect();
        print(&format!("| {:<2$} | {} |", ty.name(), cells.join(" | "), corner.len()));
    }
    Ok(())
}
