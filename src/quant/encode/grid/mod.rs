//! Encoders for the IQ1, IQ2 and IQ3 types, whose blocks index a codebook of points.

mod fields;
mod nearest;
mod search;

use nearest::{LANES, Points};
use search::{GridRules, Search};

use super::fit::{Sample, samples, to_half};
use crate::os::once::Once;
use crate::quant::{Codebook, TensorType};

#[derive(Clone, Copy, PartialEq)]
enum SignCoding {
    InPoints,
    Free,
    /// Of eight weights, an even number is negative.
    Even,
}

pub struct GridType {
    ty: TensorType,
    signs: SignCoding,
    /// The stored scale for a unit of 1.
    scale_per_unit: f32,
    make_rules: fn() -> GridRules,
    rules: Once<GridRules>,
}

macro_rules! grid_types {
    ($($ty:ident: $signs:ident, $scale_per_unit:literal, $rules:expr;)*) => {$(
        pub static $ty: GridType = GridType {
            ty: TensorType::$ty,
            signs: SignCoding::$signs,
            scale_per_unit: $scale_per_unit,
            make_rules: || $rules,
            rules: Once::new(),
        };
    )*};
}

grid_types! {
    IQ1_S: InPoints, 1.0, ternary(4, 4);
    IQ1_M: InPoints, 1.0, ternary(2, 1);
    IQ2_XXS: Even, 8.0, magnitudes(&Codebook::IQ2_XXS, 4);
    IQ2_XS: Even, 8.0, magnitudes(&Codebook::IQ2_XS, 2);
    IQ2_S: Free, 8.0, magnitudes(&Codebook::IQ2_S, 2);
    IQ3_XXS: Even, 4.0, magnitudes(&Codebook::IQ3_XXS, 4);
    IQ3_S: Free, 1.0, magnitudes(&Codebook::IQ3_S, 4);
}

fn ternary(group_lanes: usize, shift_lanes: usize) -> GridRules {
    let (points, shifts) = (Points::new(&Codebook::IQ1), &[0.125, -0.125]);
    GridRules { points, group_lanes, top_multiple: 15.0, shifts, shift_lanes, first_scales: &[0.9, 1.25] }
}

fn magnitudes(codebook: &Codebook, group_lanes: usize) -> GridRules {
    // The more levels there are, the sooner the nearest points change with the scale.
    let first_scales: &[f32] = match codebook.values.len() {
        3 => &[0.75, 0.94, 1.17, 1.46],
        _ => &[0.8, 0.96, 1.15, 1.38, 1.66, 2.0],
    };
    let points = Points::new(codebook);
    GridRules { points, group_lanes, top_multiple: 31.0, shifts: &[0.0], shift_lanes: 1, first_scales }
}

impl GridType {
    pub fn encode(&self, values: &[f32], importance: Option<&[f32]>, row: &mut [u8]) {
        let mut search = Search::new(self.rules.get_or_init(self.make_rules));
        row.fill(0);
        for (sample, block) in
            samples::<256>(values, importance).zip(row.chunks_exact_mut(self.ty.block_bytes()))
        {
            let signs = self.aim(&mut search, &sample);
            let (unit, choices) = search.run();
            fields::put_scale(self.ty, block, to_half(unit * self.scale_per_unit * sample.size).to_bits());
            for (eight, (choice, signs)) in choices.into_iter().zip(signs).enumerate() {
                fields::put_eight(self.ty, block, eight, choice, signs);
            }
        }
    }

    /// Chooses the signs, and sets the search to what is left for the points.
    fn aim(&self, search: &mut Search, sample: &Sample<256>) -> [u8; LANES] {
        std::array::from_fn(|lane| {
            let (values, weights) = (&sample.values[8 * lane..][..8], &sample.weights[8 * lane..][..8]);
            let mut signs = match self.signs {
                SignCoding::InPoints => 0,
                _ => values.iter().rfold(0_u8, |signs, &value| (signs << 1) | u8::from(value < 0.0)),
            };
            if self.signs == SignCoding::Even && signs.count_ones() % 2 == 1 {
                // What the wrong sign adds to the error, if the weight gets the least magnitude.
                let harm = |place: &usize| weights[*place] * values[*place].abs();
                signs ^= (0..8).min_by(|a, b| harm(a).total_cmp(&harm(b))).map_or(0, |place| 1 << place);
            }
            for place in 0..8 {
                search.targets[place][lane] =
                    if (signs >> place) & 1 == 1 { -values[place] } else { values[place] };
                search.weights[place][lane] = weights[place];
            }
            signs
        })
    }
}
