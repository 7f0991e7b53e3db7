//! Reads the steps of [`extension::PIPELINE`].

use super::activation;
use crate::error::{Result, Within};
use crate::model::blocks::{EmbeddingPipeline, Module, PoolingMode, Prompt, Shortcut};
use crate::model::loader::Loader;
use crate::program::Norm;
use crate::source::{Strings, extension};
use crate::vocab::Vocab;

/// Far more steps, modes and prompts than any model has.
const MAX_COUNT: usize = 64;
/// PyTorch's default, which sentence-transformers has no setting for.
const LAYER_NORM_EPSILON: f32 = 1e-5;

pub fn read(loader: &mut Loader, pipeline: &mut EmbeddingPipeline, vocab: &Vocab) -> Result<()> {
    for (index, step) in texts(loader, extension::PIPELINE)?.iter().enumerate() {
        let words: Vec<_> = step.splitn(MAX_COUNT, ' ').collect();
        add_step(loader, pipeline, &format!("pipeline.{index}"), &words)
            .within(|| format!("step {index} of the embedding pipeline"))?;
    }
    let prompts = texts(loader, extension::UNPOOLED_PROMPTS)?;
    pipeline.pooling.prompts = prompts.iter().map(|text| prompt(text, vocab)).collect::<Result<_>>()?;
    Ok(())
}

fn texts(loader: &Loader, key: &str) -> Result<Vec<String>> {
    let Some(texts) = loader.keys().get::<&Strings>(key)? else { return Ok(Vec::new()) };
    ensure!(texts.len() <= MAX_COUNT, "key '{}' lists more than {MAX_COUNT}", loader.keys().name(key));
    Ok(texts.iter().map(|text| String::from_utf8_lossy(text).into_owned()).collect())
}

fn add_step(loader: &mut Loader, pipeline: &mut EmbeddingPipeline, name: &str, words: &[&str]) -> Result<()> {
    let (width, is_pooled) =
        (pipeline.output_width(loader.config.n_embd), !pipeline.pooling.modes.is_empty());
    let module = match *words {
        ["pool", ref modes @ ..] if !is_pooled && !modes.is_empty() => {
            let mode =
                |&name| PoolingMode::named(name).ok_or_else(|| unsupported!("unknown pooling '{name}'"));
            pipeline.pooling.modes = modes.iter().map(mode).collect::<Result<_>>()?;
            return Ok(());
        }
        ["dense", function] => dense(loader, name, width, function, false)?,
        ["dense", function, "residual"] => dense(loader, name, width, function, true)?,
        ["layer_norm"] => {
            let mut floats = |role: &str| loader.floats(&format!("{name}.{role}"), &[width]);
            let (weight, bias) = (floats("weight")?, Some(floats("bias")?));
            Module::LayerNorm(Norm { weight, bias, epsilon: LAYER_NORM_EPSILON, centred: true })
        }
        ["normalize"] => Module::Normalize,
        ["truncate", kept] => match kept.parse() {
            Ok(kept @ 1..) => Module::Truncate(kept),
            _ => return Err(invalid!("'{kept}' is not a width")),
        },
        _ => return Err(unsupported!("'{}' is not supported here", words.join(" "))),
    };
    if is_pooled { &mut pipeline.pooled } else { &mut pipeline.per_token }.push(module);
    Ok(())
}

fn dense(loader: &mut Loader, name: &str, inputs: usize, function: &str, residual: bool) -> Result<Module> {
    let linear = loader.optional_projection(name, inputs)?;
    let linear = linear.ok_or_else(|| invalid!("tensor '{name}.weight' is missing"))?;
    let shortcut = match residual {
        false => Shortcut::None,
        true if linear.outputs == inputs => Shortcut::Identity,
        true => Shortcut::Linear(loader.linear(&format!("{name}.residual"), inputs, linear.outputs)?.into()),
    };
    Ok(Module::Dense { linear, activation: activation(function)?, shortcut })
}

fn prompt(text: &str, vocab: &Vocab) -> Result<Prompt> {
    // What the tokenizer adds at the end of a text is no part of its beginning.
    let tokens = |text: &str| -> Result<Vec<i32>> {
        let mut tokens = vocab.tokenize(text.as_bytes(), true, true)?;
        tokens.pop_if(|last| vocab.is_control(*last));
        Ok(tokens)
    };
    Ok(Prompt { start: tokens(text.trim_end())?, len: tokens(text)?.len() })
}
