//! The instruction sets that the kernels are compiled for.

use super::Kernels;
#[cfg(target_arch = "aarch64")]
use super::arm::{Dotprod, I8mm, Neon, Widening};
use super::portable::{Compact, Portable};
#[cfg(target_arch = "riscv64")]
use super::riscv::Rvv;
#[cfg(target_arch = "x86_64")]
use super::x86::Avx2;
#[cfg(all(target_arch = "x86_64", feature = "vnni"))]
use super::x86::{Avx512, AvxVnni};

pub struct Tier {
    pub name: &'static str,
    /// `None` on a CPU that lacks the instructions, and in a build that leaves the tier out.
    pub detect: fn() -> Option<Box<dyn Kernels>>,
    /// If not, it is compared with the portable one before it is used.
    pub trusted: bool,
}

/// The one tier to compile, for a quick build.
const ONLY: &[u8] = match option_env!("LLAMA_ONLY_TIER") {
    Some(name) => name.as_bytes(),
    None => &[],
};

const fn is_built(tier: &str) -> bool {
    ONLY.is_empty() || ONLY.eq_ignore_ascii_case(tier.as_bytes())
}

/// Whether a tier that is not trusted is built. The portable one then stays to check it, in its compact form.
const NEEDS_REFERENCE: bool = is_built("avx-vnni") || is_built("avx512-vnni") || is_built(MATRIX_TIER);

const _: () = {
    let mut index = 0;
    while !is_built(TIERS[index].name) {
        index += 1;
        assert!(index < TIERS.len(), "LLAMA_ONLY_TIER names no tier of this build");
    }
};

/// Kernels are compiled only where a constant's value points to them.
macro_rules! tier {
    ($name:expr, $detect:expr, trusted: $trusted:literal) => {
        Tier {
            name: $name,
            detect: if is_built($name) { || Some(Box::new($detect?)) } else { || None },
            trusted: $trusted,
        }
    };
}

/// From the slowest to the fastest. A constant would have each crate that names it compile the kernels again.
pub static TIERS: &[Tier] = &[
    Tier {
        name: "portable",
        detect: if is_built("portable") {
            || Some(Box::new(Portable))
        } else if NEEDS_REFERENCE {
            || Some(Box::new(Compact))
        } else {
            || None
        },
        trusted: true,
    },
    #[cfg(target_arch = "x86_64")]
    tier!("avx2", Avx2::detect(), trusted: true),
    #[cfg(all(target_arch = "x86_64", feature = "vnni"))]
    tier!("avx-vnni", AvxVnni::detect(), trusted: false),
    #[cfg(all(target_arch = "x86_64", feature = "vnni"))]
    tier!("avx512-vnni", Avx512::detect(), trusted: false),
    #[cfg(target_arch = "aarch64")]
    tier!("neon", Neon::<Widening>::detect(), trusted: true),
    #[cfg(target_arch = "aarch64")]
    tier!("dotprod", Neon::<Dotprod>::detect(), trusted: true),
    #[cfg(target_arch = "aarch64")]
    tier!("i8mm", Neon::<I8mm>::detect(), trusted: true),
    #[cfg(target_arch = "riscv64")]
    tier!("rvv", Rvv::detect(), trusted: true),
    #[cfg(target_arch = "riscv64")]
    tier!("rvv-zvfh", Rvv::detect_with_zvfh(), trusted: true),
    #[cfg(target_arch = "riscv64")]
    tier!(MATRIX_TIER, Rvv::detect_with_unit(), trusted: false),
];

/// The one tier that needs cores of its own.
pub const MATRIX_TIER: &str = "vmadot";
