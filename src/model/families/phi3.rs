//! Phi-3 and Phi-4: Llama with joined matrices, and in some models a sliding window in every layer.

use super::parts::{attention, joined_swiglu, usual_decoder};
use crate::error::Result;
use crate::model::blocks::{Attention, Mask, Network};
use crate::model::loader::Loader;
use crate::model::rope::Reach;

/// The window is a mask, so that saved states keep the layout that llama.cpp gives them.
pub fn build(loader: &mut Loader) -> Result<Network> {
    let window = loader.keys().nonzero::<usize>("attention.sliding_window")?;
    let reach = if window.is_some() { Reach::Masked } else { Reach::Full };
    let network =
        usual_decoder(loader, |loader| Ok(Attention { reach, ..attention(loader)? }), joined_swiglu)?;
    Ok(Network { mask: window.map(|len| Mask { behind: len - 1, ahead: len }), ..network })
}
