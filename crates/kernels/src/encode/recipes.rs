//! Each type's arithmetic, and how widely its scales are searched. The trials were chosen on real weights: longer
//! searches gain only a few percent of the squared error.

use llama_rs_quant::TensorType::{self, *};

use super::grid::Levels;

#[derive(Clone, Copy, PartialEq)]
pub enum Min {
    None,
    Added,
    /// Stored as a size, so it is never above zero.
    Subtracted,
}

/// Evenly spaced numbers.
#[derive(Clone, Copy)]
pub struct Sweep {
    first: f32,
    step: f32,
    pub count: usize,
}

impl Sweep {
    #[inline(always)]
    pub fn at(self, index: usize) -> f32 {
        self.first + self.step * index as f32
    }
}

const fn sweep(first: f32, last: f32, count: usize) -> Sweep {
    Sweep { first, step: (last - first) / (count - 1) as f32, count }
}

const NONE: Sweep = Sweep { first: 0.0, step: 0.0, count: 0 };

/// How many levels beyond the grid's ends the ends of a group are put. With a minimum, every pair of a `low` and a
/// `high` is tried. Without, the value farthest from zero goes to each `low` and to each `high`.
#[derive(Clone, Copy)]
pub struct Trials {
    pub low: Sweep,
    pub high: Sweep,
}

const fn ends(low: Sweep, high: Sweep) -> Trials {
    Trials { low, high }
}

const fn both(sweep: Sweep) -> Trials {
    ends(sweep, sweep)
}

/// What a group's scale may be, in a block of several groups. Minimums start at zero.
#[derive(Clone, Copy)]
pub struct Multiples {
    pub lowest: f32,
    pub highest: f32,
    /// The shares of the largest multiple that the largest group is tried with.
    pub shares: Sweep,
}

#[derive(Clone, Copy)]
pub struct Recipe {
    pub ty: TensorType,
    /// Weights that share a scale.
    pub group: usize,
    pub grid: Levels,
    pub min: Min,
    pub multiples: Option<Multiples>,
    pub trials: Trials,
}

pub fn of(ty: TensorType, is_wide: bool) -> Option<Recipe> {
    let signed = |bits: u32| {
        let half = (1 << (bits - 1)) as f32;
        (Levels::Even { lowest: -half, highest: half - 1.0 }, Min::None)
    };
    let unsigned = |bits: u32, min| (Levels::Even { lowest: 0.0, highest: ((1 << bits) - 1) as f32 }, min);
    let (grid, min) = match ty {
        Q3_K => signed(3),
        Q4_0 => signed(4),
        Q5_0 => signed(5),
        Q6_K => signed(6),
        // Kernels negate these codes, so -128 stays unused.
        Q8_0 => (Levels::Even { lowest: -127.0, highest: 127.0 }, Min::None),
        IQ4_NL | IQ4_XS => (Levels::Iq4, Min::None),
        Q4_1 => unsigned(4, Min::Added),
        Q5_1 => unsigned(5, Min::Added),
        Q2_K => unsigned(2, Min::Subtracted),
        Q4_K => unsigned(4, Min::Subtracted),
        Q5_K => unsigned(5, Min::Subtracted),
        _ => return None,
    };
    let multiples = match ty {
        Q2_K => Some(Multiples { lowest: 0.0, highest: 15.0, shares: sweep(1.16, 0.88, 8) }),
        Q4_K | Q5_K => Some(Multiples { lowest: 0.0, highest: 63.0, shares: sweep(1.0, 0.895, 8) }),
        Q3_K | IQ4_XS => Some(Multiples { lowest: -32.0, highest: 31.0, shares: sweep(1.0, 0.86, 8) }),
        Q6_K => Some(Multiples { lowest: -128.0, highest: 127.0, shares: sweep(1.0, 0.965, 8) }),
        _ => None,
    };
    let group = if matches!(ty, Q2_K | Q3_K | Q6_K) { 16 } else { 32 };
    let trials = if is_wide { wide_trials(ty) } else { narrow_trials(ty) };
    Some(Recipe { ty, group, grid, min, multiples, trials })
}

fn narrow_trials(ty: TensorType) -> Trials {
    match ty {
        Q3_K | Q4_0 => ends(sweep(-1.5, 2.0, 15), NONE),
        Q5_0 => ends(sweep(-2.0, 2.0, 17), NONE),
        Q6_K => ends(sweep(-6.0, 2.0 / 3.0, 21), NONE),
        Q8_0 => ends(NONE, sweep(-7.0, 0.0, 8)),
        IQ4_NL | IQ4_XS => both(sweep(-20.0, 25.0, 10)),
        Q2_K => both(sweep(-0.4, 0.8, 4)),
        _ => both(sweep(-0.7, 0.7, 5)),
    }
}

/// It can pay to clip a large weight, or to waste levels, so that an important one lands on a level.
fn wide_trials(ty: TensorType) -> Trials {
    match ty {
        Q3_K => ends(sweep(-1.25, 2.25, 22), sweep(-0.5, 1.5, 9)),
        Q4_0 => ends(sweep(-2.0, 4.0, 31), sweep(-1.0, 3.0, 13)),
        Q5_0 => ends(sweep(-3.0, 4.0, 29), sweep(-1.0, 3.0, 13)),
        Q6_K => ends(sweep(-6.0, 2.0, 25), NONE),
        Q8_0 => ends(NONE, sweep(-12.0, 0.0, 17)),
        IQ4_NL | IQ4_XS => both(sweep(-30.0, 50.0, 17)),
        Q2_K => both(sweep(-0.6, 0.9, 6)),
        _ => both(sweep(-0.9, 0.9, 7)),
    }
}
