//! Products for tokens that come alone.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use zerocopy::IntoBytes;

use super::inputs::TokenRows;
use super::source::{Planes, RvvFormat, over_planes};
use super::tiles::TILE_COLUMNS;
use crate::formats::Format;
use crate::matmul::pieces;
use crate::riscv::Rvv;
use crate::{LANES, Line, MatmulScratch, Product};

/// Sixteen scales and sixteen minimums.
const MOST_GROUP_VALUES: usize = 32;

pub struct OneToken<S>(PhantomData<S>);

impl<S: RvvFormat> OneToken<S> {
    pub fn multiply(rvv: Rvv, product: &Product, sums: &mut [Line], scratch: &mut MatmulScratch) {
        let Product { matrix, ref panels, inputs } = *product;
        let staging = scratch.staging.as_mut_bytes();
        let (layout, rows) = (S::Format::LAYOUT, TokenRows::new(inputs, matrix.cols));
        let row_blocks = matrix.cols / layout.len;
        let at_once = if matrix.packed { row_blocks } else { TILE_COLUMNS / layout.len };
        for (panel, sums) in panels.clone().zip(sums.chunks_exact_mut(rows.tokens.len())) {
            sums.fill(Line::default());
            for range in pieces(0..row_blocks, at_once) {
                let planes = Planes::new(matrix.blocks(rvv, layout, panel, range.clone(), staging));
                for (token, sum) in sums.iter_mut().enumerate() {
                    let input =
                        &rows.row(token)[range.start * S::Format::PIECES * S::ONE_TOKEN.bytes() / 8..];
                    specialized!(rvv, Self::add_products(rvv, &planes, input, sum));
                }
            }
        }
    }

    #[inline(never)]
    fn add_products<const LONG: bool, const ZVFH: bool>(
        rvv: Rvv,
        planes: &Planes<S>,
        input: &[u64],
        sum: &mut Line,
    ) {
        assert!(size_of_val(input) >= planes.pieces() * S::ONE_TOKEN.bytes());
        // Each block writes its groups here before it reads them.
        let mut groups = MaybeUninit::<[Line; MOST_GROUP_VALUES / 2]>::uninit();
        const { assert!(S::ARITHMETIC.group_values() <= MOST_GROUP_VALUES) };
        for row in rvv.passes() {
            // SAFETY: `rvv` shows that the CPU has these instructions. The planes and the input were checked to have
            // that many aligned blocks, and a line holds two group values of each row.
            unsafe {
                over_planes!(
                    S, planes, row,
                    macros: ["../asm/one_token.s"],
                    constants: {
                        LONG = LONG, ZVFH = ZVFH, SPAN = LANES, GROUP = S::ARITHMETIC.group,
                        PAIRED = S::ARITHMETIC.is_paired(), RUN = S::ARITHMETIC.one_token_run(),
                        TRAILER = S::ONE_TOKEN.trailer(), INPUT_BYTES = S::ONE_TOKEN.bytes(),
                    },
                    code: ["one_token"],
                    in("a6") input.as_ptr(), in("a7") groups.as_mut_ptr(), in("s10") sum.0.as_mut_ptr().add(row),
                );
            }
        }
    }
}
