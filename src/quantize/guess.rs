//! A guess at which columns matter, for when no importance matrix says.
//!
//! A few channels of a transformer carry far larger values than the rest, and training answers with columns that are
//! unusually small or unusually large. So a column counts by how far its energy lies from the median, either way.

use super::piece::{PIECE_LEN, Rows};
use super::roles::TensorRole;
use crate::backend::cpu::Worker;
use crate::error::Result;
use crate::quant::TensorType::{self, *};
use crate::source::{Source, TensorInfo};

/// The sample is this many runs of rows, spread evenly.
const RUNS: usize = 8;
const RUN_ROWS: usize = 32;
/// Keeps a wrong guess cheap.
const MOST: f32 = 32.0;

/// Whether guessing is known to help a tensor of a type. With few rows, a column's energy is mostly chance.
pub fn is_worthwhile(tensor: &TensorInfo, ty: TensorType) -> bool {
    matches!(ty, Q2_K | Q3_K | Q4_0 | Q4_1 | Q4_K | IQ4_NL | IQ4_XS | Q5_0 | Q5_1 | Q5_K | Q6_K)
        && !matches!(TensorRole::of(&tensor.name), TensorRole::Embedding | TensorRole::Output)
        && (1..=PIECE_LEN).contains(&tensor.dims[0])
        && tensor.elements() >= 4 * RUN_ROWS * tensor.dims[0]
}

/// One weight for each column, which all of the tensor's matrices share.
pub fn importance(source: &Source, tensor: &TensorInfo, worker: &mut Worker) -> Result<Vec<f32>> {
    let (cols, rows) = (tensor.dims[0], tensor.elements() / tensor.dims[0]);
    let mut energies = vec![0.0; cols];
    for row in (0..RUNS).flat_map(|run| (run * rows / RUNS..(run + 1) * rows / RUNS).take(RUN_ROWS)) {
        let Rows { values, .. } = Rows::read(source, tensor, row * cols, cols, worker)?;
        energies.iter_mut().zip(values).for_each(|(energy, value)| *energy += value * value);
    }
    Ok(weights(energies))
}

fn weights(energies: Vec<f32>) -> Vec<f32> {
    let median = *energies.clone().select_nth_unstable_by(energies.len() / 2, f32::total_cmp).1;
    // A column of zeros is padding.
    let weight =
        |energy: f32| if energy > 0.0 { (energy / median).max(median / energy).min(MOST) } else { 1.0 };
    energies.into_iter().map(weight).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unusual_columns_count_more_within_a_limit() {
        assert_eq!(weights(vec![2.0, 8.0, 0.5, 2.0, 0.0, 1e9, 2.0]), [1.0, 4.0, 4.0, 1.0, 1.0, MOST, 1.0]);
        assert_eq!(weights(vec![0.0, 0.0, 0.0, 3.0, f32::NAN]), [1.0, 1.0, 1.0, MOST, 1.0]);
    }
}
