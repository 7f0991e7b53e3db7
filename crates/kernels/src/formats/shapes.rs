//! The kinds of arithmetic that formats have. Formats of one shape share the code that multiplies their tiles.

/// What the bytes from [`super::Format::codes`] stand for.
#[derive(Clone, Copy, PartialEq)]
pub enum Codes {
    /// Themselves.
    Unsigned,
    /// Themselves less [`super::Format::OFFSET`].
    Offset,
    /// Any signed byte.
    Signed,
}

/// The arithmetic that several formats have in common. Weight `i` of a block is
/// `scale * group_scale * code + min_scale * group_min`, where a block of one group has neither group factor.
pub trait Shape: 'static {
    const BLOCK: usize;
    const GROUP: usize;
    /// The codes that are unpacked together.
    const PART: usize = if Self::BLOCK < 32 { Self::BLOCK } else { 32 };
    const PARTS: usize = Self::BLOCK / Self::PART;
    /// The most codes that are summed before the sum is scaled.
    const RUN: usize = if Self::GROUP < Self::PART { Self::GROUP } else { Self::PART };
    /// How many codes can be multiplied by bytes, and summed in two halves, without leaving 16 bits.
    const NARROW_RUN: usize = Self::RUN;
    const CODES: Codes;
    const MINS: bool = false;
}

macro_rules! shapes {
    ($($name:ident { $($constant:ident: $type:ty = $value:expr),* })*) => {$(
        pub struct $name;

        impl Shape for $name {
            $(const $constant: $type = $value;)*
        }
    )*};
}

shapes! {
    TinyOffset { BLOCK: usize = 16, GROUP: usize = 16, CODES: Codes = Codes::Offset }
    SmallOffset { BLOCK: usize = 32, GROUP: usize = 32, CODES: Codes = Codes::Offset }
    SmallMins { BLOCK: usize = 32, GROUP: usize = 32, CODES: Codes = Codes::Offset, MINS: bool = true }
    SmallSigned { BLOCK: usize = 32, GROUP: usize = 32, CODES: Codes = Codes::Signed }
    SixteensOffset { BLOCK: usize = 256, GROUP: usize = 16, CODES: Codes = Codes::Offset }
    SixteensWideOffset { BLOCK: usize = 256, GROUP: usize = 16, NARROW_RUN: usize = 8, CODES: Codes = Codes::Offset }
    SixteensMins { BLOCK: usize = 256, GROUP: usize = 16, CODES: Codes = Codes::Unsigned, MINS: bool = true }
    EightsOffset { BLOCK: usize = 256, GROUP: usize = 32, CODES: Codes = Codes::Offset }
    EightsSixBits { BLOCK: usize = 256, GROUP: usize = 32, NARROW_RUN: usize = 16, CODES: Codes = Codes::Offset }
    EightsWideOffset { BLOCK: usize = 256, GROUP: usize = 32, NARROW_RUN: usize = 8, CODES: Codes = Codes::Offset }
    EightsSigned { BLOCK: usize = 256, GROUP: usize = 32, CODES: Codes = Codes::Signed }
    EightsMins { BLOCK: usize = 256, GROUP: usize = 32, CODES: Codes = Codes::Unsigned, MINS: bool = true }
    EightsWideMins {
        BLOCK: usize = 256, GROUP: usize = 32, NARROW_RUN: usize = 16, CODES: Codes = Codes::Unsigned, MINS: bool = true
    }
    WholeOffset { BLOCK: usize = 256, GROUP: usize = 256, CODES: Codes = Codes::Offset }
}
