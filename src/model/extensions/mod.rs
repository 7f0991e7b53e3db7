//! Applies the keys of [`crate::source::extension`] to a network of any family.

mod pipeline;

use super::blocks::{Attention, Classifier, FeedForward, Mask, Mixer, Network, RankedToken};
use super::keys::Keys;
use super::loader::Loader;
use super::rope::{Growth, Reach, RopeConfig};
use crate::backend::cpu::Activation;
use crate::error::Result;
use crate::source::extension::{self, rope};
use crate::vocab::Vocab;

pub fn apply(loader: &mut Loader, network: &mut Network, vocab: &Vocab) -> Result<()> {
    let keys = loader.keys();
    feed_forward(keys, network)?;
    attention(keys, network)?;
    frequencies(keys, rope::FULL, &mut network.positioning.full)?;
    if let Some(window) = &mut network.positioning.window {
        frequencies(keys, rope::WINDOW, window)?;
    }
    if keys.get(extension::PAIR_TYPES)? == Some(false) {
        network.embedding.types.truncate(1);
    }
    if keys.get(extension::TIED_OUTPUT)? == Some(false) && !loader.has("output") {
        network.output = None;
    }
    pipeline::read(loader, &mut network.pipeline, vocab)?;
    classifier(loader, network)
}

pub fn activation(name: &str) -> Result<Activation> {
    Activation::named(name).ok_or_else(|| unsupported!("the activation '{name}' is not supported"))
}

fn feed_forward(keys: Keys, network: &mut Network) -> Result<()> {
    let given = keys.get(extension::ACTIVATION)?.map(activation).transpose()?;
    let normalized = keys.get(extension::EXPERT_WEIGHTS_NORM)?;
    for layer in &mut network.layers {
        match &mut layer.feed_forward.block {
            FeedForward::Dense(block) => block.activation = given.unwrap_or(block.activation),
            FeedForward::Experts(block) => {
                block.activation = given.unwrap_or(block.activation);
                block.rule.normalized = normalized.unwrap_or(block.rule.normalized);
            }
            FeedForward::SideBySide(_) => {}
        }
    }
    Ok(())
}

fn attention(keys: Keys, network: &mut Network) -> Result<()> {
    let n_layer = network.layers.len();
    let scale = keys.get(extension::ATTENTION_SCALE)?;
    let masked = keys.per_layer(extension::MASK_PATTERN, n_layer)?;
    let rotary = keys.per_layer(extension::ROPE_PATTERN, n_layer)?;
    if masked.is_some() {
        ensure!(network.window.is_none(), "a model cannot have both a sliding window and a mask pattern");
        let (behind, ahead) = (keys.require(extension::MASK_BEHIND)?, keys.require(extension::MASK_AHEAD)?);
        network.mask = Some(Mask { behind, ahead });
    }
    for (index, layer) in network.layers.iter_mut().enumerate() {
        let Mixer::Attention(Attention { scale: own_scale, reach, rotary: has_rope, .. }) =
            &mut layer.mixer.block
        else {
            continue;
        };
        *own_scale = scale.unwrap_or(*own_scale);
        if let Some(masked) = &masked {
            *reach = if masked[index] != 0 { Reach::Masked } else { Reach::Full };
        }
        if let Some(rotary) = &rotary {
            *has_rope = rotary[index] != 0;
        }
    }
    Ok(())
}

fn frequencies(keys: Keys, table: &str, config: &mut RopeConfig) -> Result<()> {
    let (key, pairs) = (|name: &str| format!("{table}{name}"), config.pairs);
    let divisors = |name: &str| -> Result<Option<Vec<f32>>> {
        let divisors = keys.get::<Vec<f32>>(&key(name))?;
        let fits = divisors.as_ref().is_none_or(|divisors| divisors.len() == pairs);
        ensure!(fits, "key '{}' must list {pairs} numbers", keys.name(&key(name)));
        Ok(divisors)
    };
    config.divisors = divisors(rope::DIVISORS)?.or(config.divisors.take());
    config.magnitude = keys.get(&key(rope::MAGNITUDE))?.unwrap_or(config.magnitude);
    let dynamic = keys.get(&key(rope::DYNAMIC_FACTOR))?.map(Growth::Dynamic);
    if let Some(growth) = divisors(rope::LONG_DIVISORS)?.map(Growth::Long).or(dynamic) {
        config.growth = Some((keys.size(&key(rope::THRESHOLD), None)?, growth));
    }
    Ok(())
}

fn classifier(loader: &mut Loader, network: &mut Network) -> Result<()> {
    let (n_embd, n_cls_out) = (loader.config.n_embd, loader.config.n_cls_out);
    // The head that transformers puts on any decoder.
    if let Some(score) = loader.optional_linear("score", n_embd, n_cls_out)? {
        let token = RankedToken::Last { padding: loader.keys().get(extension::PADDING)? };
        network.classifier = Classifier { output: Some(score), token, ..Classifier::default() };
    }
    let Classifier { hidden, output, softmax, token } = &mut network.classifier;
    if hidden.is_some() || output.is_some() {
        let fits = network.pipeline.token_width(n_embd) == n_embd;
        ensure!(fits, "the rank head does not fit the matrices that embeddings go through");
    } else if !network.pipeline.pooling.modes.is_empty() {
        (*softmax, *token) = (false, RankedToken::Pooled);
    }
    Ok(())
}
