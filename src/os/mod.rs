//! Mappings, pages and CPUs.

pub mod mapping;
