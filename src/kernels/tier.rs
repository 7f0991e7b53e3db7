//! Choosing the instruction set.

#[cfg(target_arch = "aarch64")]
use super::arm::{Dotprod, I8mm, Neon, Widening};
use super::portable::Portable;
#[cfg(target_arch = "riscv64")]
use super::riscv::Rvv;
#[cfg(target_arch = "x86_64")]
use super::x86::Avx2;
#[cfg(all(target_arch = "x86_64", feature = "vnni"))]
use super::x86::{Avx512, AvxVnni};
use super::{Kernels, check};
use crate::error::Result;
use crate::os::cpus::{self, Cores, setting};
use crate::os::once::Once;

pub struct Tier {
    pub name: &'static str,
    /// `None` on a CPU that lacks the instructions.
    pub detect: fn() -> Option<Box<dyn Kernels>>,
    /// If not, it is compared with the portable one before it is used.
    trusted: bool,
}

/// From the slowest to the fastest.
pub const TIERS: &[Tier] = &[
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
const MATRIX_TIER: &str = "vmadot";

impl Tier {
    /// Compares it with the portable one, on the cores that it would run on. `None` if the CPU does not offer it.
    pub fn check(&self) -> Option<Result<()>> {
        (self.detect)().map(|kernels| self.compare(&*kernels))
    }

    fn compare(&self, kernels: &dyn Kernels) -> Result<()> {
        match matrix_cores(self.name) {
            Some(cores) => cores.run(|| check::against_portable(kernels))?,
            None => check::against_portable(kernels),
        }
    }
}

fn matrix_cores(tier: &str) -> Option<&'static Cores> {
    (tier == MATRIX_TIER).then(|| cpus::init().matrix_cores()).flatten()
}

type Choice = (&'static str, Box<dyn Kernels>);

pub fn active() -> &'static dyn Kernels {
    &*choice().1
}

/// Where the [`active`] kernels may run.
pub fn cores() -> &'static Cores {
    matrix_cores(tier_name()).unwrap_or_else(|| cpus::init().ordinary())
}

pub fn tier_name() -> &'static str {
    choice().0
}

fn choice() -> &'static Choice {
    static CHOICE: Once<Choice> = Once::new();
    CHOICE.get_or_init(|| best(setting("LLAMA_RS_TIER", up_to).unwrap_or(TIERS)))
}

fn up_to(name: &str) -> Result<&'static [Tier]> {
    let last = TIERS.iter().position(|tier| tier.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
        let names: Vec<&str> = TIERS.iter().map(|tier| tier.name).collect();
        invalid!("'{name}' is none of {}", names.join(", "))
    })?;
    if TIERS[last + 1..].iter().any(|tier| tier.name == MATRIX_TIER) {
        log_info!("libllama-rs: the {MATRIX_TIER} kernels are not used: LLAMA_RS_TIER is {name}");
    }
    Ok(&TIERS[..=last])
}

fn best(tiers: &[Tier]) -> Choice {
    let usable = |tier: &Tier| {
        let kernels = (tier.detect)()?;
        if !tier.trusted {
            let warn = |error: &_| log_warn!("the {} kernels are not used: {error}", tier.name);
            tier.compare(&*kernels).inspect_err(warn).ok()?;
        }
        Some((tier.name, kernels))
    };
    tiers.iter().rev().find_map(usable).unwrap_or_else(|| (TIERS[0].name, Box::new(Portable)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_setting_caps_the_tier() {
        assert_eq!(best(up_to("Portable").unwrap()).0, "portable");
        assert!(up_to("sse").err().unwrap().to_string().contains("none of portable"));
    }
}
