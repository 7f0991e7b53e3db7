//! Mappings, pages and CPUs.

pub mod attribute;
pub mod child;
pub mod clock;
pub mod cpus;
pub mod global;
pub mod grow;
pub mod mapping;
pub mod memory;
pub mod pages;
pub mod replace;
pub mod riscv;
pub mod shield;
pub mod stderr;
