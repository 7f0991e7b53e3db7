//! LG's EXAONE 4: norms behind the blocks, and none before them.

use super::parts::{SwaLayers, decoder, normed_attention, output_normed};
use super::{Family, family, llama};
use crate::error::Result;
use crate::model::blocks::{Attention, Network};
use crate::model::loader::Loader;
use crate::model::rope::RopeKind::Neox;
use crate::program::Reach;
use crate::source::implied;

pub const FAMILIES: &[Family] = &[
    family(c"exaone", 97, Neox, llama::build_dense).sizes(&[(32, "8B")]),
    family(c"exaone4", 98, Neox, build).sizes(&[(30, "1.2B"), (64, "32B")]),
];

/// The 32B model has a window, and no RoPE outside it.
fn build(loader: &mut Loader) -> Result<Network> {
    let mut swa = SwaLayers::read(loader)?;
    swa.n_swa = swa.n_swa.or(implied::exaone4_window(loader.config.n_layer));
    let network = decoder(loader, |loader| {
        let reach = swa.reach(loader.layer);
        let rope = swa.n_swa.is_none() || reach == Reach::Swa;
        let attention = Attention { reach, rope, ..normed_attention(loader)? };
        output_normed(loader, attention)
    })?;
    Ok(Network { n_swa: swa.n_swa, ..network })
}
