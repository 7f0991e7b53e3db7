//! What runs a program.

pub mod cpu;
