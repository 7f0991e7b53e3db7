//! FFNs and experts.

use crate::error::Result;
use crate::model::Config;
use crate::model::blocks::{Block, Ffn, Moe, SharedExpert};
use crate::model::loader::Loader;
use crate::program::{Activation, ExpertGroups, Gating, RoutingRule, TensorPart};

/// From `ffn_gate`, `ffn_up` and `ffn_down`, each with this suffix.
pub fn gated_ffn(loader: &mut Loader, suffix: &str, width: usize, activation: Activation) -> Result<Ffn> {
    let gate = Some(loader.linear(&format!("ffn_gate{suffix}"), loader.config.n_embd, width)?);
    Ok(Ffn { gate, ..ungated_ffn(loader, suffix, width, activation)? })
}

/// From `ffn_up` and `ffn_down`, likewise.
pub fn ungated_ffn(loader: &mut Loader, suffix: &str, width: usize, activation: Activation) -> Result<Ffn> {
    let n_embd = loader.config.n_embd;
    let up = loader.linear(&format!("ffn_up{suffix}"), n_embd, width)?;
    Ok(Ffn { gate: None, up, down: loader.linear(&format!("ffn_down{suffix}"), width, n_embd)?, activation })
}

pub fn swiglu(loader: &mut Loader) -> Result<Ffn> {
    gated_ffn(loader, "", loader.sizes().n_ff, Activation::Silu)
}

/// With the gate in the first half of `ffn_up`.
pub fn joined_swiglu(loader: &mut Loader) -> Result<Ffn> {
    let (n_embd, n_ff) = (loader.config.n_embd, loader.sizes().n_ff);
    let [gate, up] = loader.joined("ffn_up", n_embd, [n_ff; 2])?;
    let down = loader.linear("ffn_down", n_ff, n_embd)?;
    Ok(Ffn { gate: Some(gate), up, down, activation: Activation::Silu })
}

/// Experts as wide as the FFN would be, if the model has any.
pub fn dense_or_experts(loader: &mut Loader) -> Result<Block> {
    match loader.config.n_expert {
        0 => Ok(swiglu(loader)?.into()),
        _ => Ok(experts(loader, loader.sizes().n_ff)?.into()),
    }
}

/// The best few by a softmax, with SiLU.
pub fn experts(loader: &mut Loader, width: usize) -> Result<Moe> {
    let Config { n_embd, n_expert, n_expert_used, .. } = *loader.config;
    ensure!(n_expert > 0, "this model needs the key '{}'", loader.keys().name("expert_count"));
    let router = loader.linear("ffn_gate_inp", n_embd, n_expert)?;
    let mut half = |name: &str, first: usize| match loader.has("ffn_gate_up_exps") {
        true => {
            let part = TensorPart::stack(first..first + width, n_expert, 2 * width);
            loader.routed_part("ffn_gate_up_exps", &[n_embd, 2 * width, n_expert], part)
        }
        false => loader.experts(name, n_embd, width),
    };
    let (gate, up) = (Some(half("ffn_gate_exps", 0)?), half("ffn_up_exps", width)?);
    let experts =
        Ffn { gate, up, down: loader.experts("ffn_down_exps", width, n_embd)?, activation: Activation::Silu };
    let rule = RoutingRule { groups: groups(loader)?, ..RoutingRule::best(n_expert_used, n_expert) };
    Ok(Moe { router, router_norm: None, rule, experts, latent: None, shared: None })
}

fn groups(loader: &Loader) -> Result<Option<ExpertGroups>> {
    let (keys, n_expert) = (loader.keys(), loader.config.n_expert);
    let Some(count) = keys.get("expert_group_count")?.filter(|&count: &usize| count > 1) else {
        return Ok(None);
    };
    let used = keys.size("expert_group_used_count", None)?;
    ensure!(
        count < n_expert && n_expert % count == 0 && used <= count,
        "{n_expert} experts cannot form {count} equal groups of which {used} are used"
    );
    Ok(Some(ExpertGroups { count, used }))
}

/// DeepSeek's plan: a few dense layers, then routed beside shared experts, by a rule that the file spells out.
/// `gating` is for files that name none.
pub fn dense_then_experts(loader: &mut Loader, gating: Gating) -> Result<Block> {
    if loader.layer < loader.keys().get("leading_dense_block_count")?.unwrap_or(0) {
        return Ok(swiglu(loader)?.into());
    }
    let width = loader.keys().size("expert_feed_forward_length", None)?;
    let mut block = experts(loader, width)?;
    block.rule = RoutingRule {
        gating: self::gating(loader)?.unwrap_or(gating),
        bias: selection_bias(loader)?,
        normalized: loader.keys().get("expert_weights_norm")?.unwrap_or(false),
        scale: loader.keys().nonzero("expert_weights_scale")?.unwrap_or(1.0),
        ..block.rule
    };
    let n_shared: Option<usize> = loader.keys().nonzero("expert_shared_count")?;
    block.shared = n_shared.map(|count| shared_expert(loader, count * width)).transpose()?;
    Ok(block.into())
}

pub fn gating(loader: &Loader) -> Result<Option<Gating>> {
    match loader.keys().nonzero::<u32>("expert_gating_func")? {
        None => Ok(None),
        Some(1) => Ok(Some(Gating::Softmax)),
        Some(2) => Ok(Some(Gating::Sigmoid)),
        Some(other) => Err(unsupported!("the expert gating function {other} is not supported")),
    }
}

pub fn selection_bias(loader: &mut Loader) -> Result<Option<Vec<f32>>> {
    loader.optional_floats("exp_probs_b.bias", &[loader.config.n_expert])
}

fn shared_expert(loader: &mut Loader, width: usize) -> Result<SharedExpert> {
    Ok(SharedExpert { ffn: gated_ffn(loader, "_shexp", width, Activation::Silu)?, weight: None })
}

/// A model has one if its file gives the width.
pub fn optional_shared_expert(loader: &mut Loader) -> Result<Option<SharedExpert>> {
    let width = loader.keys().nonzero("expert_shared_feed_forward_length")?;
    width.map(|width| shared_expert(loader, width)).transpose()
}

/// A shared expert with a weight of its own for each token.
pub fn gated_shared_expert(loader: &mut Loader) -> Result<SharedExpert> {
    let width = loader.keys().nonzero("expert_shared_feed_forward_length")?.unwrap_or(loader.sizes().n_ff);
    let weight = Some(loader.linear("ffn_gate_inp_shexp", loader.config.n_embd, 1)?);
    Ok(SharedExpert { weight, ..shared_expert(loader, width)? })
}
