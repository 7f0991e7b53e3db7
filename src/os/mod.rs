//! Mappings, pages and CPUs.

pub mod attribute;
pub mod child;
pub mod clock;
pub mod cpus;
pub mod global;
pub mod grow;
#[cfg(target_os = "linux")]
pub mod loaded;
pub mod mapping;
pub mod memory;
pub mod once;
pub mod pages;
pub mod replace;
pub mod riscv;
pub mod shield;
pub mod stderr;
