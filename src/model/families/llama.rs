//! Llama 1 to 3, and the many models that are converted as one: Mistral, Mixtral, SmolLM, TinyLlama.

use super::parts::{attention, decoder, experts, swiglu};
use crate::error::Result;
use crate::model::blocks::Network;
use crate::model::loader::Loader;

pub fn build(loader: &mut Loader) -> Result<Network> {
    let config = loader.config;
    decoder(loader, |loader, layer| {
        let attention = attention(loader, layer)?;
        Ok((
            attention,
            if config.n_expert > 0 { experts(loader, layer, config.n_ff)? } else { swiglu(loader, layer)? },
        ))
    })
}
