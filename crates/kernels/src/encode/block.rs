//! The search over a whole block. In a block of several groups, each group's scale and minimum are small whole
//! multiples of the block's *units*.

use super::fields::BlockWords;
use super::group::{Fit, Group, ScaleAndMin};
use super::lanes::Lanes;
use super::recipes::{Min, Multiples, Recipe};
use crate::simd::{Floats, Line, Simd};

const MAX_GROUPS: usize = 16;

/// Steps from the nearest multiples of scale and minimum. The first three leave the minimum alone.
const NUDGES: [[f32; 2]; 9] =
    [[0., 0.], [-1., 0.], [1., 0.], [0., -1.], [-1., -1.], [1., -1.], [0., 1.], [-1., 1.], [1., 1.]];

/// Sixteen blocks, a line for each place in them.
pub struct BlockLines<'a> {
    pub values: &'a [Line],
    pub weights: &'a [Line],
    /// Scratch.
    pub products: &'a mut [Line],
}

#[inline(always)]
pub fn search<S: Simd>(simd: S, recipe: &Recipe, lines: BlockLines, words: &mut BlockWords<S>) {
    let BlockLines { values, weights, products } = lines;
    let mut parts =
        values.chunks(recipe.group).zip(weights.chunks(recipe.group)).zip(products.chunks_mut(recipe.group));
    let Some(allowed) = recipe.multiples else {
        let Some(((values, weights), products)) = parts.next() else { return };
        let affine = Group::new(simd, recipe, values, weights, products).fit().affine;
        words.put_units(recipe, affine);
        return put_codes(recipe, 0, values, affine, words);
    };

    let mut groups = [None; MAX_GROUPS];
    for (slot, ((values, weights), products)) in groups.iter_mut().zip(parts) {
        let group = Group::new(simd, recipe, values, weights, products);
        *slot = Some((group, group.fit()));
    }
    let units = choose_units(simd, recipe, allowed, &groups);
    for (group, fit) in groups.iter_mut().flatten() {
        *fit = choose_multiples(group, fit, allowed, units, recipe);
    }
    let units = refit_units(units, &groups);

    words.put_units(recipe, units);
    for (index, ((_, fit), values)) in groups.iter().flatten().zip(values.chunks(recipe.group)).enumerate() {
        words.put_multiples(recipe, index, fit.affine);
        put_codes(recipe, index * recipe.group, values, times(units, fit.affine), words);
    }
}

type GroupFits<'a, S> = [Option<(Group<'a, S>, Fit<S>)>];

#[inline(always)]
fn times<S: Simd>(units: ScaleAndMin<S>, multiples: ScaleAndMin<S>) -> ScaleAndMin<S> {
    ScaleAndMin { scale: units.scale * multiples.scale, min: units.min * multiples.min }
}

/// The allowed multiples that come nearest to a group's own fit, the scale moved by `nudge[0]` and the minimum by
/// `nudge[1]`. The minimum makes up for the rounding of the scale.
#[inline(always)]
fn nearest_multiples<S: Simd>(
    group: &Group<S>,
    fit: &Fit<S>,
    allowed: Multiples,
    units: ScaleAndMin<S>,
    per_unit: ScaleAndMin<S>,
    nudge: [f32; 2],
) -> ScaleAndMin<S> {
    let scale =
        (fit.affine.scale * per_unit.scale + nudge[0]).within(allowed.lowest, allowed.highest).whole();
    let min =
        fit.affine.min + (fit.affine.scale - scale * units.scale) * fit.sums.levels / group.total_weight;
    ScaleAndMin { scale, min: (min * per_unit.min + nudge[1]).within(0.0, allowed.highest).whole() }
}

#[inline(always)]
fn reciprocals<S: Simd>(units: ScaleAndMin<S>) -> ScaleAndMin<S> {
    ScaleAndMin { scale: units.scale.reciprocal(), min: units.min.reciprocal() }
}

/// Tries units around those that give the largest group the largest multiple. The levels stay as they are, so a
/// trial needs only each group's moments.
#[inline(always)]
fn choose_units<S: Simd>(
    simd: S,
    recipe: &Recipe,
    allowed: Multiples,
    groups: &GroupFits<S>,
) -> ScaleAndMin<S> {
    let mut extreme = Fit::none(simd).affine;
    for (_, Fit { affine, .. }) in groups.iter().flatten() {
        extreme.scale = extreme.scale.farther(affine.scale);
        extreme.min = extreme.min.lesser(affine.min);
    }
    let largest = if allowed.lowest < 0.0 { allowed.lowest } else { allowed.highest };
    let mut best = Fit::none(simd);
    // The scale's unit first, then the minimum's.
    let shares = allowed.shares;
    for trial in 0..shares.count * if recipe.min == Min::None { 1 } else { 2 } {
        let tried = 1.0 / (largest * shares.at(trial % shares.count));
        let units = match trial < shares.count {
            true => ScaleAndMin {
                scale: (extreme.scale * tried).nearest_half(),
                min: (extreme.min * (1.0 / largest)).nearest_half(),
            },
            false => ScaleAndMin { scale: best.affine.scale, min: (extreme.min * tried).nearest_half() },
        };
        let (per_unit, mut error) = (reciprocals(units), Floats::splat(simd, 0.0));
        for (group, fit) in groups.iter().flatten() {
            let multiples = nearest_multiples(group, fit, allowed, units, per_unit, [0.0; 2]);
            error = error + (group.error(times(units, multiples), fit.sums) - fit.error);
        }
        best.keep_better(Fit { affine: units, error, ..best });
    }
    best.affine
}

/// Tries the multiples around the nearest ones, with levels rounded anew. The result holds the multiples.
#[inline(always)]
fn choose_multiples<S: Simd>(
    group: &Group<S>,
    fit: &Fit<S>,
    allowed: Multiples,
    units: ScaleAndMin<S>,
    recipe: &Recipe,
) -> Fit<S> {
    let (per_unit, mut best) = (reciprocals(units), Fit::none(units.scale.0));
    for &nudge in &NUDGES[..if recipe.min == Min::None { 3 } else { NUDGES.len() }] {
        let multiples = nearest_multiples(group, fit, allowed, units, per_unit, nudge);
        let affine = times(units, multiples);
        let sums = group.round(affine);
        best.keep_better(Fit { affine: multiples, sums, error: group.error(affine, sums) });
    }
    best
}

/// The least-squares units for the chosen multiples and levels, where they are better once rounded.
#[inline(always)]
fn refit_units<S: Simd>(units: ScaleAndMin<S>, groups: &GroupFits<S>) -> ScaleAndMin<S> {
    // The normal equations: [scales, both; both, mins] * units = [to_scale, to_min].
    let [mut scales, mut both, mut mins, mut to_scale, mut to_min] = [units.scale.all(0.0); 5];
    for (group, Fit { affine: ScaleAndMin { scale, min }, sums, .. }) in groups.iter().flatten().copied() {
        scales = scales + scale * scale * sums.squares;
        both = both + scale * min * sums.levels;
        mins = mins + min * min * group.total_weight;
        to_scale = to_scale + scale * (sums.products + group.centre * sums.levels);
        to_min = to_min + min * group.centre * group.total_weight;
    }
    let per_min = mins.reciprocal();
    let scale =
        ((to_scale - both * to_min * per_min) * (scales - both * both * per_min).reciprocal()).nearest_half();
    let refitted = ScaleAndMin { scale, min: ((to_min - both * scale) * per_min).nearest_half() };

    let mut change = scale.all(0.0);
    for (group, fit) in groups.iter().flatten() {
        change = change + (group.error(times(refitted, fit.affine), fit.sums) - fit.error);
    }
    let mut best = units;
    best.replace(change.below(scale.all(0.0)), refitted);
    best
}

#[inline(always)]
fn put_codes<S: Simd>(
    recipe: &Recipe,
    first: usize,
    values: &[Line],
    affine: ScaleAndMin<S>,
    words: &mut BlockWords<S>,
) {
    let inverse = affine.scale.reciprocal();
    for (index, value) in values.iter().enumerate() {
        let level = (Floats::read(inverse.0, value) - affine.min) * inverse;
        words.put_code(recipe, first + index, recipe.grid.code(level));
    }
}
