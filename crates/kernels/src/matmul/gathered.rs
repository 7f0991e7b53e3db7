//! Weights from a codebook, looked up a part at a time.
//!
//! Look-ups take their indices from memory, and would wait for ones that were stored a moment ago. So a whole block's
//! indices are stored first. What follows is the same for every part, and stays a loop.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use super::inputs::InputBlock;
use super::weights::{BlockWeights, Packed};
use crate::formats::grid::{Grid, GridPart, codes_of};
use crate::formats::{Block, Shape};
use crate::simd::{Floats, Ints, Line, Simd, unroll};

/// Room for what one block needs.
pub struct GatherStage<G> {
    parts: [MaybeUninit<GridPart<G>>; 8],
    factors: [MaybeUninit<Line>; 16],
}

impl<G: Grid> GatherStage<G> {
    const GROUPS: usize = G::Shape::BLOCK / G::Shape::GROUP;

    #[inline(always)]
    pub fn new() -> Self {
        Self { parts: [const { MaybeUninit::uninit() }; 8], factors: [MaybeUninit::uninit(); 16] }
    }

    #[inline(always)]
    pub fn fill<'a, S: Simd>(&'a mut self, block: Block<'a, S>) -> Gathered<'a, S, G> {
        let packed = Packed::<S, G>(block, PhantomData);
        unroll!(if S::UNROLLED, part in 0..8, {
            packed.prefetch(part);
            GridPart::write(&mut self.parts[part], block, part);
            for group in part * Self::GROUPS / 8..(part + 1) * Self::GROUPS / 8 {
                self.factors[group].write(packed.group_factor(group).to_line());
            }
        });
        Gathered { packed, stage: self, nibbles: [Ints::splat(block.simd, 0); 4] }
    }
}

pub struct Gathered<'a, S: Simd, G> {
    packed: Packed<'a, S, G>,
    /// Every part is written, and a factor for each group.
    stage: &'a GatherStage<G>,
    /// Those of the current part.
    nibbles: [Ints<S>; 4],
}

impl<S: Simd, G> Clone for Gathered<'_, S, G> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S: Simd, G> Copy for Gathered<'_, S, G> {}

impl<S: Simd, G: Grid> BlockWeights<S> for Gathered<'_, S, G> {
    type Shape = G::Shape;
    const INPUT: InputBlock = Packed::<S, G>::INPUT;
    const IS_PACKED: bool = true;
    const CONSTANT_PARTS: bool = false;

    #[inline(always)]
    fn at_part(self, part: usize) -> Self {
        // SAFETY: see the field.
        let part = unsafe { self.stage.parts[part].assume_init_ref() };
        Self { nibbles: part.nibbles(self.packed.0.simd), ..self }
    }

    #[inline(always)]
    fn codes(self, _part: usize, word: usize) -> Ints<S> {
        codes_of::<S, G>(self.nibbles[word / 2], word)
    }

    #[inline(always)]
    fn group_factor(self, group: usize) -> Ints<S> {
        // SAFETY: see the field.
        let factor = unsafe { self.stage.factors[..GatherStage::<G>::GROUPS][group].assume_init_ref() };
        Ints::load(self.packed.0.simd, factor)
    }

    #[inline(always)]
    fn min_pair(self, pair: usize) -> Ints<S> {
        self.packed.min_pair(pair)
    }

    #[inline(always)]
    fn scales(self) -> [Floats<S>; 2] {
        self.packed.scales()
    }
}
