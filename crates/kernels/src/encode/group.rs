//! The 16 or 32 weights that share a scale: `weight = scale * level + min`.

use super::grid::{Levels, nearest_iq4};
use super::lanes::{LaneMask, Lanes};
use super::recipes::{Min, Recipe, Trials};
use crate::simd::{Floats, Line, Simd};

/// A scale and a minimum.
#[derive(Clone, Copy)]
pub struct ScaleAndMin<S: Simd> {
    pub scale: Floats<S>,
    pub min: Floats<S>,
}

impl<S: Simd> ScaleAndMin<S> {
    #[inline(always)]
    pub fn replace(&mut self, mask: LaneMask<S>, other: Self) {
        *self = Self { scale: mask.select(other.scale, self.scale), min: mask.select(other.min, self.min) };
    }
}

/// Weighted sums over one choice of levels, from which the error of any scale and minimum follows.
#[derive(Clone, Copy)]
pub struct LaneMoments<S: Simd> {
    pub levels: Floats<S>,
    pub squares: Floats<S>,
    /// Of each level times its value's distance from the centre.
    pub products: Floats<S>,
}

impl<S: Simd> LaneMoments<S> {
    #[inline(always)]
    pub fn replace(&mut self, mask: LaneMask<S>, other: Self) {
        self.levels = mask.select(other.levels, self.levels);
        self.squares = mask.select(other.squares, self.squares);
        self.products = mask.select(other.products, self.products);
    }
}

#[derive(Clone, Copy)]
pub struct Group<'a, S: Simd> {
    recipe: &'a Recipe,
    values: &'a [Line],
    weights: &'a [Line],
    /// Each weight times its value's distance from the centre.
    products: &'a [Line],
    pub total_weight: Floats<S>,
    /// The weighted mean, or zero for a type without minimums. Measuring from it keeps the sums from cancelling.
    pub centre: Floats<S>,
    lowest: Floats<S>,
    highest: Floats<S>,
}

impl<'a, S: Simd> Group<'a, S> {
    #[inline(always)]
    pub fn new(
        simd: S,
        recipe: &'a Recipe,
        values: &'a [Line],
        weights: &'a [Line],
        products: &'a mut [Line],
    ) -> Self {
        let (zero, first) = (Floats::splat(simd, 0.0), Floats::read(simd, &values[0]));
        let (mut total_weight, mut sum, mut lowest, mut highest) = (zero, zero, first, first);
        for (value, weight) in values.iter().zip(weights) {
            let (value, weight) = (Floats::read(simd, value), Floats::read(simd, weight));
            (total_weight, sum) = (total_weight + weight, sum + weight * value);
            (lowest, highest) = (lowest.lesser(value), highest.max(value));
        }
        let centre = if recipe.min == Min::None { zero } else { sum / total_weight };
        for ((value, weight), product) in values.iter().zip(weights).zip(products.iter_mut()) {
            (Floats::read(simd, weight) * (Floats::read(simd, value) - centre)).store(&mut product.0);
        }
        if recipe.min == Min::Subtracted {
            lowest = lowest.lesser(zero);
        }
        Self { recipe, values, weights, products, total_weight, centre, lowest, highest }
    }

    /// Takes the nearest level for each value. Nearly all the time of a search is spent here.
    #[inline(always)]
    pub fn round(&self, affine: ScaleAndMin<S>) -> LaneMoments<S> {
        let inverse = affine.scale.reciprocal();
        let shift = affine.min * inverse;
        match (self.recipe.grid, self.recipe.min) {
            (Levels::Iq4, _) => self.sum::<false>(
                #[inline(always)]
                |value| nearest_iq4(value * inverse),
            ),
            (Levels::Even { lowest, highest }, Min::None) => self.sum::<false>(
                #[inline(always)]
                |value| (value * inverse).within(lowest, highest).whole(),
            ),
            (Levels::Even { highest, .. }, _) => self.sum::<true>(
                #[inline(always)]
                |value| (value * inverse - shift).within(0.0, highest).whole(),
            ),
        }
    }

    #[inline(always)]
    fn sum<const MINS: bool>(&self, nearest: impl Fn(Floats<S>) -> Floats<S>) -> LaneMoments<S> {
        let (simd, zero) = (self.centre.0, self.centre.all(0.0));
        let mut sums = LaneMoments { levels: zero, squares: zero, products: zero };
        for ((value, weight), product) in self.values.iter().zip(self.weights).zip(self.products) {
            let level = nearest(Floats::read(simd, value));
            let weighted = level * Floats::read(simd, weight);
            if MINS {
                sums.levels = sums.levels + weighted;
            }
            sums.squares = sums.squares + weighted * level;
            sums.products = sums.products + level * Floats::read(simd, product);
        }
        sums
    }

    /// The weighted squared error, less a part that is the same for every choice.
    #[inline(always)]
    pub fn error(&self, affine: ScaleAndMin<S>, sums: LaneMoments<S>) -> Floats<S> {
        let (scale, min) = (affine.scale, affine.min - self.centre);
        scale * (scale * sums.squares + (min * sums.levels - sums.products) * 2.0)
            + min * min * self.total_weight
    }

    /// The least-squares scale and minimum for these levels.
    #[inline(always)]
    fn regress(&self, sums: LaneMoments<S>) -> ScaleAndMin<S> {
        let zero = self.centre.all(0.0);
        let through_zero = ScaleAndMin {
            scale: (sums.products + self.centre * sums.levels) * sums.squares.reciprocal(),
            min: zero,
        };
        if self.recipe.min == Min::None {
            return through_zero;
        }
        let mean_level = sums.levels / self.total_weight;
        let scale = (sums.products * (sums.squares - sums.levels * mean_level).reciprocal()).max(zero);
        let mut free = ScaleAndMin { scale, min: self.centre - scale * mean_level };
        if self.recipe.min == Min::Subtracted {
            free.replace(zero.below(free.min), through_zero);
        }
        free
    }

    /// Where trial number `index` starts.
    #[inline(always)]
    fn trial(&self, index: usize) -> Option<ScaleAndMin<S>> {
        let ((bottom, top), Trials { low, high }) = (self.recipe.grid.ends(), self.recipe.trials);
        if self.recipe.min != Min::None {
            if index >= low.count * high.count {
                return None;
            }
            let (low, high) = (low.at(index / high.count), high.at(index % high.count));
            let scale = (self.highest - self.lowest) * (1.0 / (top + low + high));
            return Some(ScaleAndMin { scale, min: self.lowest + scale * low });
        }
        let level = match index.checked_sub(low.count) {
            None => bottom - low.at(index),
            Some(index) if index < high.count => top + high.at(index),
            Some(_) => return None,
        };
        Some(ScaleAndMin { scale: self.lowest.farther(self.highest) * (1.0 / level), min: self.centre })
    }

    /// The best of the recipe's trials, each fitted to the levels that it gives, and one more from where that ends.
    #[inline(always)]
    pub fn fit(&self) -> Fit<S> {
        let mut best = Fit::none(self.centre.0);
        for index in 0.. {
            let trial = self.trial(index);
            let sums = self.round(trial.unwrap_or(best.affine));
            let mut affine = self.regress(sums);
            if self.recipe.multiples.is_none() {
                affine = ScaleAndMin { scale: affine.scale.nearest_half(), min: affine.min.nearest_half() };
            }
            best.keep_better(Fit { affine, sums, error: self.error(affine, sums) });
            if trial.is_none() {
                break;
            }
        }
        best
    }
}

#[derive(Clone, Copy)]
pub struct Fit<S: Simd> {
    pub affine: ScaleAndMin<S>,
    pub sums: LaneMoments<S>,
    pub error: Floats<S>,
}

impl<S: Simd> Fit<S> {
    #[inline(always)]
    pub fn none(simd: S) -> Self {
        let zero = Floats::splat(simd, 0.0);
        let sums = LaneMoments { levels: zero, squares: zero, products: zero };
        Self { affine: ScaleAndMin { scale: zero, min: zero }, sums, error: zero.all(f32::MAX) }
    }

    #[inline(always)]
    pub fn keep_better(&mut self, other: Self) {
        let better = other.error.below(self.error);
        self.affine.replace(better, other.affine);
        self.sums.replace(better, other.sums);
        self.error = better.select(other.error, self.error);
    }
}
