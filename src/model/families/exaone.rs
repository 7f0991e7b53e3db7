//! LG's EXAONE 4: norms behind the blocks, and none before them.

use super::parts::{Window, decoder, normed_attention, normed_behind};
use crate::error::Result;
use crate::model::blocks::{Attention, Network};
use crate::model::loader::Loader;
use crate::model::rope::Reach;
use crate::source::implied;

/// The 32B model has a window, and no rope outside it.
pub fn build(loader: &mut Loader) -> Result<Network> {
    let mut window = Window::read(loader)?;
    window.len = window.len.or(implied::exaone4_window(loader.config.n_layer));
    let network = decoder(loader, |loader| {
        let reach = window.reach(loader.layer);
        let rotary = window.len.is_none() || reach == Reach::Window;
        let attention = Attention { reach, rotary, ..normed_attention(loader)? };
        normed_behind(loader, attention)
    })?;
    Ok(Network { window: window.len, ..network })
}
