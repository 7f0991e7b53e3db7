//! The scales and points for one block.
//!
//! Each *trial* finds the nearest points at one scale for each group. A point's error at any other scale follows from
//! two sums, so all trials' points form a pool on which many choices of scales can be compared cheaply.

use std::array::from_fn;

use super::nearest::{HalfCosts, LANES, Points, TargetLanes, keep_lesser};

/// Lane `e` is about the eight weights from `8 * e` on, and entry `p` about place `p` among them.
pub type Eights = [TargetLanes; 8];

/// What a type's blocks can hold.
pub struct GridRules {
    pub points: Points,
    /// Lanes that share a scale, which is an odd multiple of the block's *unit*.
    pub group_lanes: usize,
    pub top_multiple: f32,
    /// What may be added to all of a point's weights, and how many lanes must agree on it.
    pub shifts: &'static [f32],
    pub shift_lanes: usize,
    /// The scales of the first trials, in terms of the one at which a typical point is as large as the group.
    pub first_scales: &'static [f32],
}

/// What each lane gets.
#[derive(Clone, Copy, Default)]
pub struct LaneChoice {
    pub multiple: u8,
    pub shift: usize,
    /// One point of eight weights, or two of four.
    pub points: [u16; 2],
}

struct Trial {
    shift: usize,
    points: [[u16; LANES]; 2],
    /// Weighted sums of the points times the targets, and times themselves.
    products: TargetLanes,
    squares: TargetLanes,
}

impl Trial {
    /// Less the error of all zeros.
    fn errors(&self, scales: &TargetLanes) -> TargetLanes {
        from_fn(|lane| scales[lane] * (scales[lane] * self.squares[lane] - 2.0 * self.products[lane]))
    }
}

pub struct Search<'a> {
    rules: &'a GridRules,
    typical_size: f32,
    /// Neither is much above 1, and weights are positive.
    pub targets: Eights,
    pub weights: Eights,
    pool: Vec<Trial>,
    costs: Box<HalfCosts>,
}

/// Keeps the targets of a group of zeros finite once they are divided by its scale.
const LEAST_SCALE: f32 = 1e-7;

impl<'a> Search<'a> {
    pub fn new(rules: &'a GridRules) -> Self {
        let (targets, weights) = Default::default();
        let (typical_size, costs) = (rules.points.typical_size(), zerocopy::FromZeros::new_zeroed());
        Self { rules, typical_size, targets, weights, pool: Vec::new(), costs: Box::new(costs) }
    }

    /// The unit, and each lane's choice.
    pub fn run(&mut self) -> (f32, [LaneChoice; LANES]) {
        let (rules, group) = (self.rules, self.rules.group_lanes);
        let energy = group_sums(&self.over_places(|target, weight| weight * target * target), group);
        let total = group_sums(&self.over_places(|_, weight| weight), group);
        let natural: TargetLanes = from_fn(|lane| (energy[lane] / total[lane]).sqrt() / self.typical_size);
        self.pool.clear();
        for factor in rules.first_scales {
            self.try_scales(&natural.map(|scale| scale * factor), 0.0);
        }

        let (unit, multiples) = self.choose_unit(&self.free_scales());
        for &shift in rules.shifts {
            self.try_scales(&multiples.map(|multiple| multiple * unit), shift);
        }
        self.settle(unit, &multiples)
    }

    fn over_places(&self, term: impl Fn(f32, f32) -> f32) -> TargetLanes {
        from_fn(|lane| (0..8).map(|place| term(self.targets[place][lane], self.weights[place][lane])).sum())
    }

    /// The weights of the points that come nearest at these scales once `shift` is added, and their indices.
    fn nearest(&mut self, scales: &TargetLanes, shift: f32) -> (Eights, [[u16; LANES]; 2]) {
        let (codebook, inverses) = (&self.rules.points, scales.map(|scale| 1.0 / scale.max(LEAST_SCALE)));
        let scaled: Eights =
            self.targets.map(|targets| from_fn(|lane| targets[lane] * inverses[lane] - shift));
        let (mut values, mut points) = (Eights::default(), [[0; LANES]; 2]);
        for (first, points) in (0..8).step_by(codebook.width).zip(&mut points) {
            let places = first..first + codebook.width;
            *points = codebook.nearest(&scaled[places.clone()], &self.weights[places], &mut self.costs);
            for (lane, &point) in points.iter().enumerate() {
                values[first..]
                    .iter_mut()
                    .zip(codebook.point(point))
                    .for_each(|(values, &value)| values[lane] = value);
            }
        }
        (values, points)
    }

    /// Adds the nearest points for one shift to the pool, as a trial for each shift.
    fn try_scales(&mut self, scales: &TargetLanes, shift: f32) {
        let (values, points) = self.nearest(scales, shift);
        for (shift, amount) in self.rules.shifts.iter().enumerate() {
            let (mut products, mut squares) = ([0.0; LANES], [0.0; LANES]);
            for ((values, targets), weights) in values.iter().zip(&self.targets).zip(&self.weights) {
                for lane in 0..LANES {
                    let value = values[lane] + amount;
                    products[lane] += weights[lane] * value * targets[lane];
                    squares[lane] += weights[lane] * value * value;
                }
            }
            self.pool.push(Trial { shift, points, products, squares });
        }
    }

    /// For each shift, the least error in the pool of the lanes that share it.
    fn errors_by_shift(&self, scales: &TargetLanes) -> [TargetLanes; 2] {
        let mut least = [[f32::INFINITY; LANES]; 2];
        self.pool.iter().for_each(|trial| keep_lesser(&mut least[trial.shift], &trial.errors(scales)));
        least.map(|errors| group_sums(&errors, self.rules.shift_lanes))
    }

    /// Each group's least error in the pool, times a constant.
    fn group_errors(&self, scales: &TargetLanes) -> TargetLanes {
        let [mut least, other] = self.errors_by_shift(scales);
        keep_lesser(&mut least, &other);
        group_sums(&least, self.rules.group_lanes)
    }

    /// The best of the trials' least-squares scales for each group, as if it could have any.
    fn free_scales(&self) -> TargetLanes {
        let (mut best, mut least) = ([0.0; LANES], [f32::INFINITY; LANES]);
        for trial in &self.pool {
            let [products, squares] =
                [trial.products, trial.squares].map(|sums| group_sums(&sums, self.rules.group_lanes));
            let scales = from_fn(|lane| (products[lane] / squares[lane]).max(0.0));
            keep_better((&mut best, &mut least), (&scales, &self.group_errors(&scales)));
        }
        best
    }

    /// Tries units around the one that gives the largest group the top multiple, and for each group the multiples on
    /// both sides of its free scale.
    fn choose_unit(&self, free: &TargetLanes) -> (f32, TargetLanes) {
        let top = self.rules.top_multiple;
        let largest = free.iter().copied().fold(LEAST_SCALE, f32::max);
        let mut best = (f32::INFINITY, largest / top, [top; LANES]);
        for step in 0..10 {
            let unit = largest / top * (0.84 + 0.03 * step as f32);
            let below = free
                .map(|scale| (((scale / unit - 1.0) / 2.0) as i32 * 2 + 1) as f32)
                .map(|odd| odd.clamp(1.0, top - 2.0));
            let (mut multiples, above) = (below, below.map(|multiple| multiple + 2.0));
            let [mut errors, errors_above] =
                [below, above].map(|multiples| self.group_errors(&multiples.map(|multiple| multiple * unit)));
            keep_better((&mut multiples, &mut errors), (&above, &errors_above));
            let error = errors.iter().sum();
            if error < best.0 {
                best = (error, unit, multiples);
            }
        }
        (best.1, best.2)
    }

    /// Takes each lane's best point from the pool, then fits the unit to them.
    fn settle(&self, unit: f32, multiples: &TargetLanes) -> (f32, [LaneChoice; LANES]) {
        let scales = multiples.map(|multiple| multiple * unit);
        let by_shift = self.errors_by_shift(&scales);
        let (mut least, mut chosen) = ([f32::INFINITY; LANES], [&self.pool[0]; LANES]);
        for trial in &self.pool {
            for (lane, error) in trial.errors(&scales).into_iter().enumerate() {
                if trial.shift == usize::from(by_shift[1][lane] < by_shift[0][lane]) && error < least[lane] {
                    (least[lane], chosen[lane]) = (error, trial);
                }
            }
        }
        let products: f32 = (0..LANES).map(|lane| multiples[lane] * chosen[lane].products[lane]).sum();
        let squares: f32 = (0..LANES).map(|lane| multiples[lane].powi(2) * chosen[lane].squares[lane]).sum();
        let unit = if products > 0.0 { products / squares } else { 0.0 };
        let choice = |lane: usize| {
            let Trial { shift, points, .. } = chosen[lane];
            LaneChoice {
                multiple: multiples[lane] as u8,
                shift: *shift,
                points: points.map(|points| points[lane]),
            }
        };
        (unit, from_fn(choice))
    }
}

/// Gives each lane the sum over its group of 1, 2 or 4.
#[inline(always)]
fn group_sums(lanes: &TargetLanes, group: usize) -> TargetLanes {
    let with_partner =
        |lanes: &TargetLanes, distance: usize| from_fn(|lane| lanes[lane] + lanes[lane ^ distance]);
    match group {
        1 => *lanes,
        2 => with_partner(lanes, 1),
        _ => with_partner(&with_partner(lanes, 1), 2),
    }
}

/// Both are values and their errors.
#[inline(always)]
fn keep_better(
    (best, least): (&mut TargetLanes, &mut TargetLanes),
    (values, errors): (&TargetLanes, &TargetLanes),
) {
    *best = from_fn(|lane| if errors[lane] < least[lane] { values[lane] } else { best[lane] });
    keep_lesser(least, errors);
}
