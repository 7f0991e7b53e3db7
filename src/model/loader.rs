//! Finding tensors by name, checking their shapes, and noticing those that no block asked for.

use std::collections::HashSet;

use super::blocks::{Conv, Layer};
use super::config::{Config, LayerSizes};
use super::keys::Keys;
use crate::error::Result;
use crate::program::{
    Activation, Filter, FilterId, Linear, MAX_TAPS, Norm, TensorPart, WeightEntry, WeightId, WeightPlan,
};
use crate::source::{Source, TensorInfo, extension};

/// Adds the tensor of this name and shape to the source.
pub type Missing<'a> = &'a mut dyn FnMut(&mut Source, &str, &[usize]) -> Result<()>;

/// Tensors that have no part in computing text: other modalities, and calibration for 8-bit float hardware.
const IGNORED_PREFIXES: [&str; 4] = ["v.", "a.", "mm.", "mtp."];
const IGNORED_SUFFIXES: [&str; 3] = [".input_scale", ".k_scale", ".v_scale"];

/// Names lack their `.weight`, and within [`Self::layers`] their `blk.N.` too.
pub struct Loader<'a, 'm> {
    pub config: &'a Config,
    /// The number of the layer that is being built.
    pub layer: usize,
    /// The rows of the output matrix.
    pub n_logits: usize,
    /// The matrices that have [`Linear::wide_sums`].
    pub wide_sums: &'static [&'static str],
    prefix: String,
    source: &'a mut Source,
    missing: Option<Missing<'m>>,
    plan: WeightPlan,
    used: HashSet<String>,
}

impl<'a, 'm> Loader<'a, 'm> {
    pub fn new(source: &'a mut Source, config: &'a Config, missing: Option<Missing<'m>>) -> Self {
        let (prefix, plan, used) = Default::default();
        Self {
            config,
            layer: 0,
            n_logits: config.n_vocab,
            wide_sums: &[],
            prefix,
            source,
            missing,
            plan,
            used,
        }
    }

    /// Ignoring an unknown tensor would give wrong results with no sign of it.
    pub fn finish(self) -> Result<WeightPlan> {
        let Config { n_layer, n_layer_draft, ref architecture, .. } = *self.config;
        let known = |name: &str| {
            let layer = name.strip_prefix("blk.").and_then(|name| name.split('.').next()?.parse().ok());
            self.used.contains(name)
                || name == extension::GUARD
                || layer.is_some_and(|layer| (n_layer..n_layer + n_layer_draft).contains(&layer))
                || IGNORED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
                || IGNORED_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
        };
        match self.source.tensors.iter().find(|tensor| !known(&tensor.name)) {
            Some(tensor) => {
                Err(unsupported!("tensor '{}' has no place in a {architecture} model", tensor.name))
            }
            None => Ok(WeightPlan { n_blocks: n_layer + n_layer_draft, ..self.plan }),
        }
    }

    pub fn layers(&mut self, build: impl Fn(&mut Self) -> Result<Layer>) -> Result<Vec<Layer>> {
        let layers = (0..self.config.n_layer).map(|layer| {
            (self.layer, self.prefix) = (layer, format!("blk.{layer}."));
            build(self)
        });
        let layers = layers.collect();
        self.prefix.clear();
        layers
    }

    /// Of the layer that is being built.
    pub fn sizes(&self) -> LayerSizes {
        self.config.layers[self.layer]
    }

    pub fn keys(&self) -> Keys<'_> {
        Keys { metadata: &self.source.metadata, architecture: &self.config.architecture }
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(&format!("{name}.weight")).is_some()
    }

    pub fn rows_of(&self, name: &str) -> Option<usize> {
        self.find(&format!("{name}.weight")).map(|tensor| tensor.dims[1])
    }

    /// Accepts a tensor, and its scale and bias, that the model has no use for.
    pub fn skip(&mut self, name: &str) {
        self.used.extend(["weight", "scale", "bias"].map(|suffix| format!("{}{name}.{suffix}", self.prefix)));
    }

    /// `name` has its suffix, as in the three functions below.
    fn find(&self, name: &str) -> Option<&TensorInfo> {
        self.source.tensor(&format!("{}{name}", self.prefix))
    }

    fn tensor(&mut self, name: &str, shape: &[usize]) -> Result<TensorInfo> {
        let name = format!("{}{name}", self.prefix);
        ensure!(!shape.contains(&0), "the model's keys give tensor '{name}' the empty shape {shape:?}");
        if let (None, Some(missing)) = (self.source.tensor(&name), &mut self.missing) {
            missing(self.source, &name, shape)?;
        }
        let tensor = self.source.tensor(&name).ok_or_else(|| invalid!("tensor '{name}' is missing"))?;
        tensor.check_shape(shape)?;
        self.used.insert(name);
        Ok(tensor.clone())
    }

    /// A whole tensor as floats.
    pub fn floats(&mut self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let tensor = self.tensor(name, shape)?;
        self.source.floats(&tensor)
    }

    pub fn optional_floats(&mut self, name: &str, shape: &[usize]) -> Result<Option<Vec<f32>>> {
        // A caller that supplies the tensors cannot know to list its biases: only some families need them.
        let is_supplied = self.missing.is_some() && name.ends_with(".bias");
        (is_supplied || self.find(name).is_some()).then(|| self.floats(name, shape)).transpose()
    }

    pub fn rms_epsilon(&self) -> Result<f32> {
        // Some Nemotron-H files have only the key of the other norm.
        let (key, other) = ("attention.layer_norm_rms_epsilon", "attention.layer_norm_epsilon");
        self.keys().require(key).or_else(|error| self.keys().get(other)?.ok_or(error))
    }

    pub fn rms_norm(&mut self, name: &str, len: usize) -> Result<Norm> {
        Ok(Norm::rms(self.floats(&format!("{name}.weight"), &[len])?, self.rms_epsilon()?))
    }

    /// An RMS norm as wide as the embeddings.
    pub fn norm(&mut self, name: &str) -> Result<Norm> {
        self.rms_norm(name, self.config.n_embd)
    }

    pub fn layer_norm(&mut self, name: &str, len: usize) -> Result<Norm> {
        let epsilon = self.keys().require("attention.layer_norm_epsilon")?;
        let (weight, bias) =
            (self.floats(&format!("{name}.weight"), &[len])?, self.floats(&format!("{name}.bias"), &[len])?);
        Ok(Norm { weight, bias: Some(bias), epsilon, centred: true })
    }

    /// A matrix whose rows are looked up.
    pub fn table(&mut self, name: &str, cols: usize, rows: usize) -> Result<Linear> {
        let table = self.plan(name, &[cols, rows], TensorPart::single(0..rows))?;
        self.plan.matrices[table.weights.0].looked_up = true;
        Ok(table)
    }

    pub fn linear(&mut self, name: &str, inputs: usize, outputs: usize) -> Result<Linear> {
        self.part(name, &[inputs, outputs], TensorPart::single(0..outputs))
    }

    pub fn optional_linear(&mut self, name: &str, inputs: usize, outputs: usize) -> Result<Option<Linear>> {
        self.has(name).then(|| self.linear(name, inputs, outputs)).transpose()
    }

    /// A matrix whose size only its tensor tells.
    pub fn optional_projection(&mut self, name: &str, inputs: usize) -> Result<Option<Linear>> {
        self.rows_of(name).map(|outputs| self.linear(name, inputs, outputs)).transpose()
    }

    /// Matrices that lie one after the other in a tensor.
    pub fn joined<const N: usize>(
        &mut self,
        name: &str,
        inputs: usize,
        outputs: [usize; N],
    ) -> Result<[Linear; N]> {
        let (shape, mut end) = ([inputs, outputs.into_iter().fold(0, usize::saturating_add)], 0_usize);
        let parts = outputs.map(|len| {
            end = end.saturating_add(len);
            self.part(name, &shape, TensorPart::single(end - len..end))
        });
        let mut parts = parts.into_iter().collect::<Result<Vec<_>>>()?.into_iter();
        Ok(std::array::from_fn(|_| parts.next().expect("there is a part for each size")))
    }

    /// A matrix for each head.
    pub fn stack(&mut self, name: &str, inputs: usize, outputs: usize, count: usize) -> Result<Linear> {
        self.part(name, &[inputs, outputs, count], TensorPart::stack(0..outputs, count, outputs))
    }

    /// Some of the matrices in a tensor, with their scales and biases.
    pub fn part(&mut self, name: &str, shape: &[usize], part: TensorPart) -> Result<Linear> {
        let TensorPart { ref rows, count, stride, .. } = part;
        let linear = self.plan(name, shape, part.clone())?;
        self.plan.matrices[linear.weights.0].multiplied = true;
        // Gemma 4 has a norm's weights under the name of its router's scale, and has read them by now.
        let (scale, matrices) = (format!("{name}.scale"), shape.get(2).copied().unwrap_or(1));
        let is_taken = self
            .find(&scale)
            .is_some_and(|scale| scale.dims[0] != matrices && self.used.contains(&scale.name));
        let scales = if is_taken { None } else { self.optional_floats(&scale, &[matrices])? };
        let bias =
            if part.transposed { None } else { self.optional_floats(&format!("{name}.bias"), &shape[1..])? };
        let cut = |bias: Vec<f32>| {
            (0..count).flat_map(|index| &bias[index * stride..][rows.clone()]).copied().collect()
        };
        let repeat = |scales: Vec<f32>| scales.into_iter().cycle().take(count).collect();
        Ok(Linear { scales: scales.map(repeat), bias: bias.map(cut), ..linear })
    }

    /// A convolution over as many tokens as a key says.
    pub fn conv(
        &mut self,
        name: &str,
        taps_key: &str,
        channels: usize,
        activation: Activation,
    ) -> Result<Conv> {
        let taps = self.keys().size(taps_key, None)?;
        if !(2..=MAX_TAPS).contains(&taps) {
            return Err(unsupported!(
                "a convolution over {taps} tokens is not supported; 2 to {MAX_TAPS} are"
            ));
        }
        let weights = self.floats(&format!("{name}.weight"), &[taps, channels])?;
        self.plan.filters.push(Filter { weights, taps, activation });
        Ok(Conv { filter: FilterId(self.plan.filters.len() - 1), history: (taps - 1) * channels })
    }

    /// A matrix for each expert.
    pub fn experts(&mut self, name: &str, inputs: usize, outputs: usize) -> Result<Linear> {
        let count = self.config.n_expert;
        self.routed_part(name, &[inputs, outputs, count], TensorPart::stack(0..outputs, count, outputs))
    }

    /// A [`Self::part`] of which each token needs only a few matrices.
    pub fn routed_part(&mut self, name: &str, shape: &[usize], part: TensorPart) -> Result<Linear> {
        self.part(name, shape, part).inspect(|stack| self.plan.matrices[stack.weights.0].routed = true)
    }

    /// The output matrix. Without one of its own, a model uses its embeddings, which are still held once.
    pub fn output(&mut self, embeddings: &Linear) -> Result<Linear> {
        let Config { n_embd, n_vocab, .. } = *self.config;
        if self.has("output") || self.missing.is_some() {
            return self.linear("output", n_embd, self.n_logits);
        }
        self.plan.matrices[embeddings.weights.0].multiplied = true;
        let bias = self.optional_floats("output.bias", &[n_vocab])?;
        Ok(Linear { tensor: "output.weight".to_owned(), bias, ..embeddings.clone() })
    }

    fn plan(&mut self, name: &str, shape: &[usize], part: TensorPart) -> Result<Linear> {
        let tensor = self.tensor(&format!("{name}.weight"), shape)?;
        ensure!(!part.rows.is_empty(), "the model's keys leave a part of tensor '{}' empty", tensor.name);
        let (first_row, sides) = (part.rows.start, (shape[0], part.rows.len()));
        let (inputs, outputs) = if part.transposed { (sides.1, sides.0) } else { sides };
        tensor.check_type()?;
        let weights = WeightId(self.plan.matrices.len());
        self.plan.matrices.push(WeightEntry {
            tensor: tensor.clone(),
            part,
            multiplied: false,
            looked_up: false,
            routed: false,
        });
        Ok(Linear {
            weights,
            inputs,
            outputs,
            tensor: tensor.name,
            first_row,
            scales: None,
            factor: 1.0,
            bias: None,
            wide_sums: self.wide_sums.contains(&name),
        })
    }
}
