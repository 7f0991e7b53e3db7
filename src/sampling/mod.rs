//! Samplers, one file each.
