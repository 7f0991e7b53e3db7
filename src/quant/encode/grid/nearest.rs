//! The nearest point of a codebook under a weighted distance, exactly, for 32 targets side by side.
//!
//! A point's cost is the sum of its two halves' costs, and there are at most 81 different halves. With those worked
//! out, each point takes one comparison: among the points that share a second half, only the first half counts.

use std::array::from_fn;

use crate::quant::Codebook;

pub const LANES: usize = 32;
/// The same quantity for each target. Loops over these compile to vector code.
pub type TargetLanes = [f32; LANES];

/// A half is numbered by its levels as digits. That number rides in the low bits of its cost.
const HALF_BITS: u32 = 7;
const HALF_MASK: u32 = (1 << HALF_BITS) - 1;
const MAX_HALVES: usize = 81;
/// Keeps costs, whatever their low bits, clear of the subnormal floats, which are slow.
const LEAST_COST: f32 = 1e-25;

pub struct Points {
    pub width: usize,
    levels: Vec<f32>,
    /// The weights of each point in turn.
    values: Vec<f32>,
    /// Each second half, with the first halves that it occurs with.
    families: Vec<(u8, Vec<u8>)>,
    /// By second half, then first half.
    indices: Vec<u16>,
}

/// Room for the costs of all first halves and all second ones.
pub type HalfCosts = [[TargetLanes; MAX_HALVES]; 2];

impl Points {
    pub fn new(codebook: &Codebook) -> Self {
        let (width, levels) =
            (codebook.width, codebook.values.iter().map(|&value| f32::from(value)).collect());
        let mut points = Self {
            width,
            levels,
            values: Vec::new(),
            families: Vec::new(),
            indices: vec![0; 1 << (2 * HALF_BITS)],
        };
        for index in 0..codebook.points() {
            let levels: Vec<u8> = (0..width).map(|place| codebook.level(index, place)).collect();
            let number =
                |half: &[u8]| half.iter().rfold(0, |high, level| high * codebook.values.len() as u8 + level);
            let (first, second) = (number(&levels[..width / 2]), number(&levels[width / 2..]));
            match points.families.last_mut() {
                Some((last, firsts)) if *last == second => firsts.push(first),
                _ => points.families.push((second, vec![first])),
            }
            points.indices[(usize::from(second) << HALF_BITS) | usize::from(first)] = index as u16;
            points.values.extend(levels.iter().map(|&level| points.levels[usize::from(level)]));
        }
        points
    }

    pub fn point(&self, index: u16) -> &[f32] {
        &self.values[usize::from(index) * self.width..][..self.width]
    }

    /// The root of the mean square of all points' weights.
    pub fn typical_size(&self) -> f32 {
        (self.values.iter().map(|value| value * value).sum::<f32>() / self.values.len() as f32).sqrt()
    }

    /// The points nearest to `targets`, which like `weights` has an entry for each place in a point.
    /// Costs that differ by less than one part in 500 count as equal.
    pub fn nearest(
        &self,
        targets: &[TargetLanes],
        weights: &[TargetLanes],
        costs: &mut HalfCosts,
    ) -> [u16; LANES] {
        let (half, [firsts, seconds]) = (self.width / 2, costs);
        self.half_costs(&targets[..half], &weights[..half], firsts);
        self.half_costs(&targets[half..], &weights[half..], seconds);
        for (number, costs) in (0..).zip(&mut *firsts) {
            *costs = costs.map(|cost| f32::from_bits((cost.to_bits() & !HALF_MASK) | number));
        }

        let both = (HALF_MASK << HALF_BITS) | HALF_MASK;
        let mut best = [f32::MAX; LANES];
        for (second, family) in &self.families {
            let mut least = firsts[usize::from(family[0])];
            family[1..].iter().for_each(|&first| keep_lesser(&mut least, &firsts[usize::from(first)]));
            let (rest, number) = (&seconds[usize::from(*second)], u32::from(*second) << HALF_BITS);
            let whole = from_fn(|lane| {
                let halves = number | (least[lane].to_bits() & HALF_MASK);
                f32::from_bits(((least[lane] + rest[lane]).to_bits() & !both) | halves)
            });
            keep_lesser(&mut best, &whole);
        }
        best.map(|cost| self.indices[(cost.to_bits() & both) as usize])
    }

    /// Adds one place after another, each a further digit of the halves' numbers.
    fn half_costs(
        &self,
        targets: &[TargetLanes],
        weights: &[TargetLanes],
        costs: &mut [TargetLanes; MAX_HALVES],
    ) {
        costs[0] = [LEAST_COST; LANES];
        let mut known = 1;
        for (target, weight) in targets.iter().zip(weights) {
            // Level 0 comes last, as it overwrites what the others start from.
            for (digit, level) in self.levels.iter().enumerate().rev() {
                let added: TargetLanes = from_fn(|lane| weight[lane] * (target[lane] - level).powi(2));
                for low in 0..known {
                    costs[digit * known + low] = from_fn(|lane| costs[low][lane] + added[lane]);
                }
            }
            known *= self.levels.len();
        }
    }
}

/// Unlike `f32::min`, this is one instruction.
#[inline(always)]
pub fn keep_lesser(least: &mut TargetLanes, other: &TargetLanes) {
    for (least, &other) in least.iter_mut().zip(other) {
        *least = if *least < other { *least } else { other };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_point_is_nearer() {
        let noise = |seed: usize| (seed * seed % 1009) as f32 / 1009.0;
        for codebook in
            [Codebook::IQ1, Codebook::IQ2_XXS, Codebook::IQ2_S, Codebook::IQ3_XXS, Codebook::IQ3_S]
        {
            let points = Points::new(&codebook);
            let (lowest, highest) = (points.levels[0], points.levels[points.levels.len() - 1]);
            let noise_at = |first: usize| -> Vec<TargetLanes> {
                (0..points.width)
                    .map(|place| from_fn(|lane| noise(first + 37 * lane + 101 * place)))
                    .collect()
            };
            let targets: Vec<TargetLanes> = noise_at(0)
                .iter()
                .map(|noise| noise.map(|share| lowest + share * (highest - lowest)))
                .collect();
            let weights = noise_at(500);
            let found = points.nearest(&targets, &weights, &mut [[[0.0; LANES]; MAX_HALVES]; 2]);
            for lane in 0..LANES {
                let cost = |index: u16| -> f32 {
                    let places = points.point(index).iter().zip(targets.iter().zip(&weights));
                    places
                        .map(|(value, (target, weight))| weight[lane] * (target[lane] - value).powi(2))
                        .sum()
                };
                assert!((0..codebook.points() as u16).all(|index| cost(found[lane]) <= 1.003 * cost(index)));
            }
        }
    }
}
