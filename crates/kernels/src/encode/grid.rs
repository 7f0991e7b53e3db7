//! The levels that a type's codes stand for, before scaling.

use super::lanes::Lanes;
use crate::formats::IQ4_VALUES;
use crate::simd::{Floats, Ints, Simd};

#[derive(Clone, Copy)]
pub enum Levels {
    /// The whole numbers of a range.
    Even { lowest: f32, highest: f32 },
    /// [`IQ4_VALUES`].
    Iq4,
}

impl Levels {
    pub const fn ends(self) -> (f32, f32) {
        match self {
            Self::Even { lowest, highest } => (lowest, highest),
            Self::Iq4 => (IQ4_VALUES[0] as f32, IQ4_VALUES[15] as f32),
        }
    }

    /// The number of the nearest level, counted from the lowest.
    #[inline(always)]
    pub fn code<S: Simd>(self, value: Floats<S>) -> Ints<S> {
        match self {
            Self::Even { lowest, highest } => (value.within(lowest, highest).whole() - lowest).round(),
            Self::Iq4 => iq4_code(value),
        }
    }
}

/// Raised so that the first entry is zero, which is what the upper three bytes of a lane look up.
const RAISE: i8 = -IQ4_VALUES[0];

/// Each level, and the halfway point below it, rounded down.
const TABLES: [[u8; 16]; 2] = {
    let (mut tables, mut code) = ([[0; 16]; 2], 1);
    while code < 16 {
        tables[0][code] = IQ4_VALUES[code].wrapping_add(RAISE) as u8;
        tables[1][code] = ((tables[0][code - 1] as u16 + tables[0][code] as u16) / 2) as u8;
        code += 1;
    }
    tables
};

#[inline(always)]
fn iq4_code<S: Simd>(value: Floats<S>) -> Ints<S> {
    // Each span of 14 that ends at -97, -83, and so on up to 99, holds one of the fifteen halfway points.
    let upper = (value * (1.0 / 14.0) + (118.0 / 14.0)).within(1.0, 15.0).round();
    let halfway = upper.lookup(&TABLES[1]).to_floats() + (0.25 - f32::from(RAISE));
    upper + value.below(halfway).0
}

#[inline(always)]
pub fn nearest_iq4<S: Simd>(value: Floats<S>) -> Floats<S> {
    iq4_code(value).lookup(&TABLES[0]).to_floats() - f32::from(RAISE)
}
