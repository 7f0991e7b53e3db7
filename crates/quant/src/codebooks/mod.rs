//! The codebooks of the IQ1, IQ2 and IQ3 types, as the GGUF format fixes them.
//!
//! An index in a block stands for a *point*: four or eight weights, each at one of a few levels. In IQ2 and IQ3 those
//! are magnitudes, and the signs are stored apart.

mod iq1;
mod iq2;
mod iq3;

pub struct Codebook {
    /// The levels of each point, its first weight's in the lowest bits. They ascend.
    points: &'static [u16],
    /// Weights in a point.
    pub width: usize,
    /// What each level stands for.
    pub values: &'static [i8],
}

const IQ2_VALUES: &[i8] = &[8, 25, 43];

impl Codebook {
    pub const IQ1: Self = Self { points: &iq1::POINTS, width: 8, values: &[-1, 0, 1] };
    pub const IQ2_XXS: Self = Self { points: &iq2::XXS, width: 8, values: IQ2_VALUES };
    pub const IQ2_XS: Self = Self { points: &iq2::XS, width: 8, values: IQ2_VALUES };
    pub const IQ2_S: Self = Self { points: &iq2::S, width: 8, values: IQ2_VALUES };
    pub const IQ3_XXS: Self = Self { points: &iq3::XXS, width: 4, values: &[4, 12, 20, 28, 36, 44, 52, 62] };
    pub const IQ3_S: Self = Self { points: &iq3::S, width: 4, values: &[1, 3, 5, 7, 9, 11, 13, 15] };

    #[inline]
    pub const fn points(&self) -> usize {
        self.points.len()
    }

    /// The level of weight `place` of a point.
    #[inline]
    pub const fn level(&self, point: usize, place: usize) -> u8 {
        let bits = if self.width == 8 { 2 } else { 3 };
        (self.points[point] >> (bits * place)) as u8 & ((1 << bits) - 1)
    }
}

/// Twice the values of the four-bit floats (E2M1) in MXFP4 and NVFP4.
pub const FP4_VALUES: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];
