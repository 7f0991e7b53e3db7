//! Finding tensors by name, checking their shapes, and noticing those that no block asked for.

use std::collections::HashSet;

use super::blocks::{Layer, Linear};
use super::config::{Config, LayerSizes};
use super::keys::Keys;
use crate::backend::cpu::{Matrix, Norm, Part, WeightPlan};
use crate::error::{Result, try_resize};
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
    prefix: String,
    source: &'a mut Source,
    missing: Option<Missing<'m>>,
    plan: WeightPlan,
    used: HashSet<String>,
}

impl<'a, 'm> Loader<'a, 'm> {
    pub fn new(source: &'a mut Source, config: &'a Config, missing: Option<Missing<'m>>) -> Self {
        let (prefix, plan, used) = Default::default();
        Self { config, layer: 0, n_logits: config.n_vocab, prefix, source, missing, plan, used }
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
            None => Ok(self.plan),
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
        check_shape(tensor, shape)?;
        self.used.insert(name);
        Ok(tensor.clone())
    }

    /// A whole tensor as floats.
    pub fn floats(&mut self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let (tensor, mut values, mut done) = (self.tensor(name, shape)?, Vec::new(), 0);
        try_resize(&mut values, tensor.elements(), 0.0, &tensor.name)?;
        for_each_row(self.source, &tensor, |row| {
            values[done..][..row.len()].copy_from_slice(row);
            done += row.len();
            Ok(())
        })?;
        Ok(values)
    }

    pub fn optional_floats(&mut self, name: &str, shape: &[usize]) -> Result<Option<Vec<f32>>> {
        // A caller that supplies the tensors cannot know to list its biases: only some families need them.
        let is_supplied = self.missing.is_some() && name.ends_with(".bias");
        (is_supplied || self.find(name).is_some()).then(|| self.floats(name, shape)).transpose()
    }

    pub fn rms_epsilon(&self) -> Result<f32> {
        self.keys().require("attention.layer_norm_rms_epsilon")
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
        self.plan(name, &[cols, rows], Part::single(0..rows))
    }

    pub fn linear(&mut self, name: &str, inputs: usize, outputs: usize) -> Result<Linear> {
        self.part(name, &[inputs, outputs], Part::single(0..outputs))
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
            self.part(name, &shape, Part::single(end - len..end))
        });
        let mut parts = parts.into_iter().collect::<Result<Vec<_>>>()?.into_iter();
        Ok(std::array::from_fn(|_| parts.next().expect("there is a part for each size")))
    }

    /// A matrix for each expert or head.
    pub fn stack(&mut self, name: &str, inputs: usize, outputs: usize, count: usize) -> Result<Linear> {
        self.part(name, &[inputs, outputs, count], Part::stack(0..outputs, count, outputs))
    }

    /// Some of the matrices in a tensor, with their scales and biases.
    pub fn part(&mut self, name: &str, shape: &[usize], part: Part) -> Result<Linear> {
        let Part { ref rows, count, stride, .. } = part;
        let linear = self.plan(name, shape, part.clone())?;
        self.plan.will_multiply(linear.weights);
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

    /// Notes that only a few of a stack's matrices are needed for each token.
    pub fn will_route(&mut self, stack: &Linear) {
        self.plan.will_route(stack.weights);
    }

    /// The output matrix. Without one of its own, a model uses its embeddings, which are still held once.
    pub fn output(&mut self, embeddings: &Linear) -> Result<Linear> {
        let Config { n_embd, n_vocab, .. } = *self.config;
        if self.has("output") || self.missing.is_some() {
            return self.linear("output", n_embd, self.n_logits);
        }
        self.plan.will_multiply(embeddings.weights);
        let bias = self.optional_floats("output.bias", &[n_vocab])?;
        Ok(Linear { tensor: "output.weight".to_owned(), bias, ..embeddings.clone() })
    }

    fn plan(&mut self, name: &str, shape: &[usize], part: Part) -> Result<Linear> {
        let tensor = self.tensor(&format!("{name}.weight"), shape)?;
        ensure!(!part.rows.is_empty(), "the model's keys leave a part of tensor '{}' empty", tensor.name);
        let (first_row, sides) = (part.rows.start, (shape[0], part.rows.len()));
        let (inputs, outputs) = if part.transposed { (sides.1, sides.0) } else { sides };
        let weights = self.plan.add(&tensor, part)?;
        Ok(Linear {
            weights,
            inputs,
            outputs,
            tensor: tensor.name,
            first_row,
            scales: None,
            factor: 1.0,
            bias: None,
        })
    }
}

pub fn check_shape(tensor: &TensorInfo, shape: &[usize]) -> Result<()> {
    let (dims, rest) = tensor.dims.split_at(shape.len());
    let found =
        &tensor.dims[..shape.len() + rest.iter().rposition(|&dim| dim != 1).map_or(0, |last| last + 1)];
    ensure!(
        dims == shape && found == dims,
        "tensor '{}' has the shape {found:?}, but {shape:?} is needed",
        tensor.name
    );
    Ok(())
}

pub fn check_finite(source: &Source, tensor: &TensorInfo) -> Result<()> {
    for_each_row(source, tensor, |row| {
        ensure!(
            row.iter().all(|value| value.is_finite()),
            "tensor '{}' holds a value that is not finite",
            tensor.name
        );
        Ok(())
    })
}

fn for_each_row(
    source: &Source,
    tensor: &TensorInfo,
    mut visit: impl FnMut(&[f32]) -> Result<()>,
) -> Result<()> {
    let (ty, cols) = (tensor.ty, tensor.dims[0]);
    Matrix::check_type(ty, &tensor.name)?;
    let (mut bytes, mut row) = (Vec::new(), Vec::new());
    try_resize(&mut bytes, ty.row_bytes(cols), 0, &tensor.name)?;
    try_resize(&mut row, cols, 0.0, &tensor.name)?;
    for index in 0..tensor.elements() / cols.max(1) {
        source.read_at(tensor, index * bytes.len(), &mut bytes)?;
        Matrix { ty, rows: 1, cols, bytes: &bytes, packed: false }.read_row(0, &mut row);
        visit(&row)?;
    }
    Ok(())
}
