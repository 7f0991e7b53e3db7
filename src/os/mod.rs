//! Mappings, pages and CPUs.
