//! Mappings, pages and CPUs.

pub mod clock;
pub mod mapping;
