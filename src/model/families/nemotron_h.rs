//! NVIDIA's Nemotron-H and Nemotron 3: each layer is one block, of Mamba-2, attention without RoPE, an FFN or a MoE.

use super::mamba2::mamba2;
use super::parts::{attention, decoder, selection_bias, ungated_ffn};
use super::{Family, family};
use crate::error::Result;
use crate::model::blocks::{Attention, Block, Ffn, Layer, Moe, Network, Residual, SharedExpert};
use crate::model::loader::Loader;
use crate::model::rope::RopeKind;
use crate::model::{Config, LayerSizes};
use crate::program::{Activation, Gating, RoutingRule, Scalar};

const SIZES: &[(usize, &str)] = &[(52, "31B.A3.5B"), (56, "9B"), (88, "120B.A12B")];

pub const FAMILIES: &[Family] = &[
    family(c"nemotron_h", 94, RopeKind::None, build).sizes(SIZES),
    family(c"nemotron_h_moe", 95, RopeKind::None, build).sizes(SIZES),
];

const RELU_SQUARED: Activation = Activation::Scalar(Scalar::ReluSquared);

fn build(loader: &mut Loader) -> Result<Network> {
    decoder(loader, |loader| {
        let block: Block = match loader.sizes() {
            LayerSizes { n_ff: 0, n_head_kv: 0, .. } => mamba2(loader)?.into(),
            LayerSizes { n_ff: 0, .. } => Attention { rope: false, ..attention(loader)? }.into(),
            LayerSizes { n_ff, .. } if loader.config.n_expert == 0 => {
                ungated_ffn(loader, "", n_ff, RELU_SQUARED)?.into()
            }
            LayerSizes { .. } => moe(loader)?.into(),
        };
        // Control vectors for these models are made with llama.cpp, which steers only where an FFN ends.
        let steered = loader.sizes().n_ff > 0;
        Ok(Layer { steered, ..Layer::of([Residual::pre_norm(loader.norm("attn_norm")?, block)]) })
    })
}

fn moe(loader: &mut Loader) -> Result<Moe> {
    let (&Config { n_embd, n_expert, n_expert_used, n_layer, .. }, keys) = (loader.config, loader.keys());
    let widths = keys.per_layer("expert_feed_forward_length", n_layer)?;
    let width = widths.map(|widths| widths[loader.layer]).filter(|&width| width > 0);
    let width = width.unwrap_or(loader.sizes().n_ff / n_expert_used);
    let shared_width = keys.size("expert_shared_feed_forward_length", None)?;
    let latent = keys.nonzero("moe_latent_size")?;
    let rule = RoutingRule {
        gating: Gating::Sigmoid,
        normalized: keys.get("expert_weights_norm")?.unwrap_or(false),
        scale: keys.nonzero("expert_weights_scale")?.unwrap_or(1.0),
        bias: selection_bias(loader)?,
        ..RoutingRule::best(n_expert_used, n_expert)
    };
    let outer = latent.unwrap_or(n_embd);
    let (up, down) =
        (loader.experts("ffn_up_exps", outer, width)?, loader.experts("ffn_down_exps", width, outer)?);
    let latent = match loader.has("ffn_latent_down") || outer != n_embd {
        true => Some([
            loader.linear("ffn_latent_down", n_embd, outer)?,
            loader.linear("ffn_latent_up", outer, n_embd)?,
        ]),
        false => None,
    };
    Ok(Moe {
        router: loader.linear("ffn_gate_inp", n_embd, n_expert)?,
        router_norm: None,
        rule,
        experts: Ffn { gate: None, up, down, activation: RELU_SQUARED },
        latent,
        shared: Some(SharedExpert {
            ffn: ungated_ffn(loader, "_shexp", shared_width, RELU_SQUARED)?,
            weight: None,
        }),
    })
}
