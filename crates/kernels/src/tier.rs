//! The instruction sets that the kernels are compiled for.

use super::Kernels;
#[cfg(target_arch = "aarch64")]
use super::arm::{Dotprod, I8mm, Neon, Widening};
use super::portable::Portable;
#[cfg(target_arch = "riscv64")]
use super::riscv::Rvv;
#[cfg(target_arch = "x86_64")]
use super::x86::Avx2;
#[cfg(all(target_arch = "x86_64", feature = "vnni"))]
use super::x86::{Avx512, AvxVnni};

pub struct Tier {
    pub name: &'static str,
    /// `None` on a CPU that lacks the instructions.
    pub detect: fn() -> Option<Box<dyn Kernels>>,
    /// If not, it is compared with the portable one before it is used.
    pub trusted: bool,
}

/// From the slowest to the fastest. A constant would have each crate that names it compile the kernels again.
pub static TIERS: &[Tier] = &[
    Tier { name: "portable", detect: || Some(Box::new(Portable)), trusted: true },
    #[cfg(target_arch = "x86_64")]
    Tier { name: "avx2", detect: || Some(Box::new(Avx2::detect()?)), trusted: true },
    #[cfg(all(target_arch = "x86_64", feature = "vnni"))]
    Tier { name: "avx-vnni", detect: || Some(Box::new(AvxVnni::detect()?)), trusted: false },
    #[cfg(all(target_arch = "x86_64", feature = "vnni"))]
    Tier { name: "avx512-vnni", detect: || Some(Box::new(Avx512::detect()?)), trusted: false },
    #[cfg(target_arch = "aarch64")]
    Tier { name: "neon", detect: || Some(Box::new(Neon::<Widening>::detect()?)), trusted: true },
    #[cfg(target_arch = "aarch64")]
    Tier { name: "dotprod", detect: || Some(Box::new(Neon::<Dotprod>::detect()?)), trusted: true },
    #[cfg(target_arch = "aarch64")]
    Tier { name: "i8mm", detect: || Some(Box::new(Neon::<I8mm>::detect()?)), trusted: true },
    #[cfg(target_arch = "riscv64")]
    Tier { name: "rvv", detect: || Some(Box::new(Rvv::detect()?)), trusted: true },
    #[cfg(target_arch = "riscv64")]
    Tier { name: "rvv-zvfh", detect: || Some(Box::new(Rvv::detect_with_zvfh()?)), trusted: true },
    #[cfg(target_arch = "riscv64")]
    Tier { name: MATRIX_TIER, detect: || Some(Box::new(Rvv::detect_with_unit()?)), trusted: false },
];

/// The one tier that needs cores of its own.
pub const MATRIX_TIER: &str = "vmadot";
