//! One row of a matrix as floats, for embeddings and other tables.

use zerocopy::transmute;

use super::panels::Matrix;
use crate::kernels::formats::{Block, BlockLayout, Codes, FloatFormat, Format, Shape, with_format};
use crate::kernels::portable::Portable;

/// Room for the largest block of a panel.
const BLOCK_ROOM: usize = 4096;

impl Matrix<'_> {
    pub fn read_row(&self, row: usize, values: &mut [f32]) {
        assert!(row < self.rows && values.len() == self.cols);
        with_format!(self.ty, F =>
            quantized: self.read_blocks(F::LAYOUT, row, values, dequantize::<F>),
            float: self.read_blocks(F::LAYOUT, row, values, widen::<F>),
            other: unreachable!("the loader refuses other types"))
    }

    /// Only lane 0 is ever looked at, so the compiler drops the work of the other fifteen.
    fn read_blocks(
        &self,
        layout: BlockLayout,
        row: usize,
        values: &mut [f32],
        read: fn(Block<Portable>, &mut [f32]),
    ) {
        let bytes = &mut [0; BLOCK_ROOM][..layout.panel_bytes()];
        for (block, values) in values.chunks_mut(layout.len).enumerate() {
            self.copy_to_first_lane(layout, row, block, bytes);
            read(Block { simd: Portable, bytes }, values);
        }
    }
}

fn dequantize<F: Format>(block: Block<Portable>, values: &mut [f32]) {
    let [scale, min_scale] = F::scales(block).map(|scale| f32::from_bits(scale.1[0]));
    let bytes = |word: u32| -> [i8; 4] { transmute!(word) };
    for (index, values) in values.chunks_exact_mut(4).enumerate() {
        let group = 4 * index / F::Shape::GROUP;
        let (word, byte) = F::group_scale(block, group);
        let step = scale * f32::from(bytes(word.1[0])[byte]);
        let min = min_scale * f32::from(bytes(F::group_mins(block, group / 4).1[0])[group % 4]);
        let offset = if F::Shape::CODES == Codes::Offset { f32::from(F::OFFSET) } else { 0.0 };
        for (value, code) in values.iter_mut().zip(bytes(F::codes(block, index / 8, index % 8).1[0])) {
            *value = step * (f32::from(code) - offset) + min;
        }
    }
}

fn widen<F: FloatFormat>(block: Block<Portable>, values: &mut [f32]) {
    for (index, values) in values.chunks_mut(2).enumerate() {
        values
            .iter_mut()
            .zip(F::pair(block, index))
            .for_each(|(value, weight)| *value = f32::from_bits(weight.1[0]));
    }
}
