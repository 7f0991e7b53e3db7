//! Changes that a context lays over a model's weights: LoRA adapters and control vectors.

mod control;
mod lora;

use std::fmt;
use std::sync::Arc;

pub use control::ControlVector;
pub use lora::{Factor, Lora, LoraUpdate};

#[derive(Clone, Default)]
pub struct Adapters {
    /// Each with its strength.
    pub loras: Vec<(Arc<Lora>, f32)>,
    pub control: Option<Arc<ControlVector>>,
}

impl Adapters {
    /// What they add to the products with a tensor.
    pub fn updates<'a>(&'a self, tensor: &'a str) -> impl Iterator<Item = LoraUpdate<'a>> {
        let active = self.loras.iter().filter(|(_, strength)| *strength != 0.0);
        active.filter_map(move |(lora, strength)| lora.update(tensor, *strength))
    }
}

impl fmt::Debug for Adapters {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} LoRA adapters, {} control vectors", self.loras.len(), self.control.iter().len())
    }
}
