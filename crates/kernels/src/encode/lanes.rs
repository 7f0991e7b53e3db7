//! Choosing lane by lane, and the other small operations that the search needs.

use crate::simd::{Floats, Ints, Line, Simd};

const LARGEST_HALF: f32 = half::f16::MAX.to_f32_const();

/// All ones in the lanes where something holds.
#[derive(Clone, Copy)]
pub struct LaneMask<S: Simd>(pub Ints<S>);

impl<S: Simd> LaneMask<S> {
    #[inline(always)]
    pub fn select(self, yes: Floats<S>, no: Floats<S>) -> Floats<S> {
        (no.to_bits() ^ (self.0 & (yes.to_bits() ^ no.to_bits()))).as_floats()
    }
}

pub trait Lanes<S: Simd>: Sized {
    fn read(simd: S, line: &Line) -> Self;
    fn all(self, value: f32) -> Self;
    fn below(self, other: Self) -> LaneMask<S>;
    fn lesser(self, other: Self) -> Self;
    /// Whichever lies farther from zero.
    fn farther(self, other: Self) -> Self;
    fn within(self, lowest: f32, highest: f32) -> Self;
    /// The nearest whole number.
    fn whole(self) -> Self;
    /// Zero where there is none to speak of.
    fn reciprocal(self) -> Self;
    /// The bits of the nearest finite F16.
    fn half_bits(self) -> Ints<S>;
    /// The value of that F16.
    fn nearest_half(self) -> Self;
}

impl<S: Simd> Lanes<S> for Floats<S> {
    #[inline(always)]
    fn read(simd: S, line: &Line) -> Self {
        Self::load(simd, &line.0)
    }

    #[inline(always)]
    fn all(self, value: f32) -> Self {
        Self::splat(self.0, value)
    }

    #[inline(always)]
    fn below(self, other: Self) -> LaneMask<S> {
        LaneMask(Ints(self.0, self.0.sar((self - other).1, 31)))
    }

    #[inline(always)]
    fn lesser(self, other: Self) -> Self {
        Self(self.0, self.0.min(self.1, other.1))
    }

    #[inline(always)]
    fn farther(self, other: Self) -> Self {
        self.abs().below(other.abs()).select(other, self)
    }

    #[inline(always)]
    fn within(self, lowest: f32, highest: f32) -> Self {
        self.max(self.all(lowest)).lesser(self.all(highest))
    }

    #[inline(always)]
    fn whole(self) -> Self {
        // A float this large has no room for a fraction.
        const SHIFT: f32 = (3 << 22) as f32;
        self + SHIFT - SHIFT
    }

    #[inline(always)]
    fn reciprocal(self) -> Self {
        self.all(1e-30).below(self.abs()).select(self.all(1.0) / self, self.all(0.0))
    }

    #[inline(always)]
    fn half_bits(self) -> Ints<S> {
        let mut halves = [0; 32];
        self.0.store_f16(self.within(-LARGEST_HALF, LARGEST_HALF).1, &mut halves);
        Ints(self.0, self.0.load_u16(&halves))
    }

    #[inline(always)]
    fn nearest_half(self) -> Self {
        self.half_bits().f16_pairs()[0]
    }
}
