//! Phi-3 and Phi-4: Llama with joined matrices, and in some models a sliding window in every layer.

use super::parts::{attention, joined_swiglu, usual_decoder};
use super::{Family, family};
use crate::error::Result;
use crate::memory::WindowMask;
use crate::model::blocks::{Attention, Network};
use crate::model::loader::Loader;
use crate::model::rope::RopeKind::Neox;
use crate::program::Reach;

pub const FAMILIES: &[Family] =
    &[family(c"phi3", 41, Neox, build).sizes(&[(24, "1B"), (32, "3B"), (40, "14B")])];

/// The window is a mask, so that saved states keep the layout that llama.cpp gives them.
fn build(loader: &mut Loader) -> Result<Network> {
    let swa = loader.keys().nonzero::<usize>("attention.sliding_window")?;
    let reach = if swa.is_some() { Reach::Masked } else { Reach::Full };
    let network =
        usual_decoder(loader, |loader| Ok(Attention { reach, ..attention(loader)? }), joined_swiglu)?;
    Ok(Network { mask: swa.map(|len| WindowMask { behind: len - 1, ahead: len }), ..network })
}
