//! Models and adapters, from files and folders.

pub mod adapter;
mod changed_files;
mod files;
mod folders;
mod model;
mod ordinary_files;
