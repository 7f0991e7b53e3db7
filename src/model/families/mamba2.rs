//! Mamba-2, and Codestral Mamba: every layer is one selective state space, and nothing attends.

use super::parts::decoder;
use super::{Family, family};
use crate::error::Result;
use crate::model::blocks::{Layer, Mamba2, Network, Residual};
use crate::model::loader::Loader;
use crate::model::rope::RopeKind;
use crate::program::{Activation, Norm, SsmHeads};

pub const FAMILIES: &[Family] = &[family(c"mamba2", 61, RopeKind::None, build).size_by_shape(|config| {
    Some(match (config.n_layer, config.n_embd) {
        (24, 768) => "0.1B",
        (48, 1024) => "0.4B",
        (48, 1536) => "0.8B",
        (48, 2048) => "1.5B",
        (64, 2560) => "3B",
        (64, 4096) => "7B",
        _ => return None,
    })
})];

fn build(loader: &mut Loader) -> Result<Network> {
    decoder(loader, |loader| Ok(Layer::of([Residual::pre_norm(loader.norm("attn_norm")?, mamba2(loader)?)])))
}

pub fn mamba2(loader: &mut Loader) -> Result<Mamba2> {
    let size = |key: &str| loader.keys().size(&format!("ssm.{key}"), None);
    let (d_inner, d_state) = (size("inner_size")?, size("state_size")?);
    let (n_head, n_group, n_embd) = (size("time_step_rank")?, size("group_count")?, loader.config.n_embd);
    ensure!(
        d_inner % n_head == 0 && n_head % n_group == 0,
        "{d_inner} values cannot form {n_head} equal SSM heads in {n_group} equal groups"
    );
    let heads = SsmHeads {
        n_head,
        head_dim: d_inner / n_head,
        n_group,
        d_state,
        a: loader.floats("ssm_a", &[1, n_head])?,
        d: loader.floats("ssm_d", &[1, n_head])?,
        dt_bias: loader.floats("ssm_dt.bias", &[n_head])?,
    };
    let norm_weight = loader.floats("ssm_norm.weight", &[d_inner / n_group, n_group])?;
    let [gate, input, time_step] = loader.joined("ssm_in", n_embd, [d_inner, heads.channels(), n_head])?;
    Ok(Mamba2 {
        gate,
        input,
        conv: loader.conv("ssm_conv1d", "ssm.conv_kernel", heads.channels(), Activation::Identity)?,
        conv_bias: loader.optional_floats("ssm_conv1d.bias", &[heads.channels()])?,
        time_step,
        heads,
        group_norm: Norm::rms(vec![1.0; d_inner / n_group], loader.rms_epsilon()?),
        norm_weight,
        output: loader.linear("ssm_out", d_inner, n_embd)?,
    })
}
