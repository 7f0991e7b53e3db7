//! The product of one block of a few panels with the same block of a few tokens.
//!
//! Every quantized product goes through [`multiply_block`], block after block from the start of the row. That is
//! the one summation order, whatever the number of tokens, threads or the weights' layout.

use super::weights::{BlockWeights, has_factors};
use crate::formats::Shape;
use crate::run::{Method, Run};
use crate::simd::{Floats, Ints, Line, Simd, bytes_at, unroll};

const fn has_float_totals<S: Simd, W: BlockWeights<S>>() -> bool {
    S::FLOAT_TOTALS && has_factors::<W::Shape>(W::INPUT)
}

#[inline(always)]
fn splat_word<S: Simd>(simd: S, input: &[u8], offset: usize) -> Ints<S> {
    Ints::splat(simd, u32::from_ne_bytes(*bytes_at(input, offset)))
}

/// Run `run` of part `part` of a block.
#[derive(Clone, Copy)]
struct BlockRun<'a, S, W, const TOKENS: usize> {
    simd: S,
    weights: W,
    inputs: &'a [&'a [u8]; TOKENS],
    part: usize,
    run: usize,
}

impl<S: Simd, W: BlockWeights<S>, const TOKENS: usize> Run<S, TOKENS> for BlockRun<'_, S, W, TOKENS> {
    const SIGNED: bool = matches!(W::INPUT.method, Method::Signed);
    const ARRANGED: bool = !W::IS_PACKED;
    const STEPS: usize = W::INPUT.run / 4;

    #[inline(always)]
    fn simd(&self) -> S {
        self.simd
    }

    #[inline(always)]
    fn codes(&self, step: usize) -> S::Vector {
        self.weights.codes(self.part, self.run * Self::STEPS + step).1
    }

    #[inline(always)]
    fn inputs(&self, token: usize) -> &[u8] {
        &self.inputs[token][32 * self.part + 4 * Self::STEPS * self.run..]
    }
}

/// Adds the block's products to each panel's `sums`. Each of `inputs` is one token's block.
#[inline(always)]
pub fn multiply_block<S: Simd, W: BlockWeights<S>, const PANELS: usize, const TOKENS: usize>(
    simd: S,
    weights: [W; PANELS],
    inputs: &[&[u8]; TOKENS],
    sums: &mut [&mut [Line; TOKENS]; PANELS],
) {
    let mut totals = [[Ints::splat(simd, 0); TOKENS]; PANELS];
    unroll!(if W::CONSTANT_PARTS && S::UNROLLED, part in 0..W::Shape::PARTS, {
        let mut weights = weights;
        for weights in &mut weights {
            weights.prefetch(part);
            *weights = weights.at_part(part);
        }
        multiply_part(simd, weights, inputs, part, &mut totals);
        if const { W::IS_PACKED && TOKENS == 1 } {
            totals[0][0].1 = simd.settle(totals[0][0].1);
        }
    });
    unroll!(if PANELS > 1, panel in 0..PANELS, {
        add_totals(simd, weights[panel], inputs, &totals[panel], sums[panel]);
    });
}

/// Scales a block's totals, and adds them and its minimums to `sums`.
#[inline(always)]
fn add_totals<S: Simd, W: BlockWeights<S>, const TOKENS: usize>(
    simd: S,
    weights: W,
    inputs: &[&[u8]; TOKENS],
    totals: &[Ints<S>; TOKENS],
    sums: &mut [Line; TOKENS],
) {
    let [scale, min_scale] = weights.scales();
    unroll!(if TOKENS > 1, token in 0..TOKENS, {
        let input = inputs[token];
        let input_scale = splat_word(simd, input, const { W::INPUT.scale_at() }).as_floats();
        let total = match const { has_float_totals::<S, W>() } {
            true => totals[token].as_floats(),
            false => totals[token].to_floats(),
        };
        let mut sum = total.mul_add(scale * input_scale, Floats::load(simd, &sums[token].0));
        if const { W::INPUT.summed_groups > 0 } {
            let mut mins = simd.splat(0);
            unroll!(if W::IS_PACKED && S::UNROLLED, pair in 0..W::INPUT.summed_groups / 2, {
                let group_sums = splat_word(simd, input, const { W::INPUT.sums_at() } + 4 * pair);
                mins = simd.dot_pairs(mins, weights.min_pair(pair).1, group_sums.1);
            });
            sum = Ints(simd, mins).to_floats().mul_add(min_scale * input_scale, sum);
        } else if W::Shape::MINS {
            sum = min_scale
                .mul_add(splat_word(simd, input, const { W::INPUT.scale_at() + 4 }).as_floats(), sum);
        }
        sum.store(&mut sums[token].0);
    });
}

/// Adds the products of a part to `totals`.
#[inline(always)]
fn multiply_part<S: Simd, W: BlockWeights<S>, const PANELS: usize, const TOKENS: usize>(
    simd: S,
    weights: [W; PANELS],
    inputs: &[&[u8]; TOKENS],
    part: usize,
    totals: &mut [[Ints<S>; TOKENS]; PANELS],
) {
    if const { matches!(W::INPUT.method, Method::Pairs) } {
        for panel in 0..PANELS {
            multiply_pairs(simd, weights[panel], inputs, part, &mut totals[panel]);
        }
        return;
    }
    unroll!(if W::IS_PACKED && S::UNROLLED, run in 0..W::Shape::PART / W::INPUT.run, {
        let first = 32 * part + run * W::INPUT.run;
        let mut starts = [simd.splat(0); TOKENS];
        if const { W::INPUT.has_starts } {
            let start_at = const { W::INPUT.starts_at() } + first / W::INPUT.run * 4;
            for token in 0..TOKENS {
                starts[token] = splat_word(simd, inputs[token], start_at).1;
            }
        }
        let mut runs = [BlockRun { simd, weights: weights[0], inputs, part, run }; PANELS];
        for panel in 1..PANELS {
            runs[panel].weights = weights[panel];
        }
        let mut sums = [starts; PANELS];
        simd.dot_runs(&runs, &mut sums);
        unroll!(if PANELS > 1, panel in 0..PANELS, {
            add_run(simd, weights[panel], first / W::Shape::GROUP, &sums[panel], &mut totals[panel]);
        });
    });
}

#[inline(always)]
fn multiply_pairs<S: Simd, W: BlockWeights<S>, const TOKENS: usize>(
    simd: S,
    weights: W,
    inputs: &[&[u8]; TOKENS],
    part: usize,
    totals: &mut [Ints<S>; TOKENS],
) {
    for half in 0..2 {
        unroll!(if TOKENS >= 4, step in 0..8, {
            let codes = weights.codes(part, 8 * half + step);
            for token in 0..TOKENS {
                let input = splat_word(simd, inputs[token], 64 * part + 32 * half + 4 * step);
                totals[token].1 = simd.dot_pairs(totals[token].1, codes.1, input.1);
            }
        });
    }
}

/// Adds the sums of a run, times the scale of its group.
#[inline(always)]
fn add_run<S: Simd, W: BlockWeights<S>, const TOKENS: usize>(
    simd: S,
    weights: W,
    group: usize,
    sums: &[S::Vector; TOKENS],
    totals: &mut [Ints<S>; TOKENS],
) {
    let signed = const { matches!(W::INPUT.method, Method::Signed) };
    if const { has_float_totals::<S, W>() } {
        let factor = weights.group_factor(group).as_floats();
        for token in 0..TOKENS {
            let sum = Ints(simd, sums[token]).to_floats();
            totals[token] = sum.mul_add(factor, totals[token].as_floats()).to_bits();
        }
    } else if const { has_factors::<W::Shape>(W::INPUT) } {
        let factor = weights.group_factor(group).1;
        for token in 0..TOKENS {
            let scaled =
                if signed { simd.mul_i32(sums[token], factor) } else { simd.scale_sums(sums[token], factor) };
            totals[token] = totals[token] + Ints(simd, scaled);
        }
    } else {
        for token in 0..TOKENS {
            totals[token] =
                totals[token] + Ints(simd, if signed { sums[token] } else { simd.widen_sums(sums[token]) });
        }
    }
}
