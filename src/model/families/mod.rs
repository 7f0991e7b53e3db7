//! The architectures. Each names its tensors and says which blocks they form.

mod bert;
mod llama;
mod parts;
mod qwen;

use super::blocks::Network;
use super::loader::Loader;
use crate::error::Result;
use crate::exec::RopeStyle::{self, Halves, Neighbours};

pub struct Family {
    pub name: &'static str,
    pub rope: Option<RopeStyle>,
    pub build: fn(&mut Loader) -> Result<Network>,
}

const FAMILIES: &[Family] = &[
    Family { name: "llama", rope: Some(Neighbours), build: llama::build },
    Family { name: "qwen2", rope: Some(Halves), build: qwen::build_qwen2 },
    Family { name: "qwen3", rope: Some(Halves), build: qwen::build_qwen3 },
    Family { name: "qwen3moe", rope: Some(Halves), build: qwen::build_qwen3_moe },
    Family { name: "bert", rope: None, build: bert::build },
];

pub fn find(architecture: &str) -> Result<&'static Family> {
    FAMILIES.iter().find(|family| family.name == architecture).ok_or_else(|| {
        let names: Vec<&str> = FAMILIES.iter().map(|family| family.name).collect();
        unsupported!("the architecture '{architecture}' is not supported; these are: {}", names.join(", "))
    })
}
