//! The x86-64 instruction sets.

mod avx2;
#[cfg(feature = "vnni")]
mod avx512;
mod gather;

pub use avx2::Avx2;
#[cfg(feature = "vnni")]
pub use {avx2::AvxVnni, avx512::Avx512};
