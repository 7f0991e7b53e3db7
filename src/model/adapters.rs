//! Changes that a context lays over a model's weights: LoRA adapters and control vectors.

use std::collections::HashMap;
use std::sync::Arc;

use super::Model;
use super::blocks::Linear;
use super::loader::check_shape;
use crate::backend::cpu::Matrix;
use crate::error::{Result, Within};
use crate::source::{Metadata, Source, TensorBytes, TensorInfo};

#[derive(Clone, Default)]
pub struct Adapters {
    /// Each with its strength.
    pub loras: Vec<(Arc<Lora>, f32)>,
    pub control: Option<Arc<ControlVector>>,
}

/// Adds `scale * b * a * x` to a matrix's product. For a table, row `i` of `a` takes the place of `a * x`.
pub(super) struct Update<'a> {
    pub a: Matrix<'a>,
    pub b: Matrix<'a>,
    pub scale: f32,
}

impl Adapters {
    pub(super) fn updates<'a>(&'a self, linear: &'a Linear) -> impl Iterator<Item = Update<'a>> {
        self.loras.iter().filter(|(_, strength)| *strength != 0.0).filter_map(|(lora, strength)| {
            let [a, b] = lora.pairs.get(&linear.tensor)?.factors.each_ref().map(Factor::matrix);
            let scale = if lora.alpha == 0.0 { *strength } else { strength * lora.alpha / b.cols as f32 };
            Some(Update { a, b, scale: scale * linear.factor })
        })
    }
}

struct Factor {
    tensor: TensorInfo,
    bytes: TensorBytes,
}

impl Factor {
    fn read(source: &Source, tensor: &TensorInfo, shape: [usize; 2]) -> Result<Self> {
        check_shape(tensor, &shape).within(|| "the adapter does not fit this model")?;
        Matrix::check_type(tensor.ty, &tensor.name)?;
        Ok(Self { tensor: tensor.clone(), bytes: source.bytes(tensor)? })
    }

    fn matrix(&self) -> Matrix<'_> {
        let TensorInfo { ty, dims: [cols, rows, ..], .. } = self.tensor;
        Matrix { ty, rows, cols, bytes: &self.bytes, packed: false }
    }
}

pub struct Lora {
    pub metadata: Metadata,
    alpha: f32,
    /// By the name of the tensor that they change.
    pairs: HashMap<String, Pair>,
}

struct Pair {
    /// `a` and `b`.
    factors: [Factor; 2],
    /// Of the tensor that they change.
    dims: [usize; 4],
}

impl Lora {
    pub fn load(model: &Model, source: Source) -> Result<Self> {
        let architecture = model.config.architecture.as_str();
        for (key, needed) in
            [("general.type", "adapter"), ("adapter.type", "lora"), ("general.architecture", architecture)]
        {
            let found = source.metadata.get(key)?.unwrap_or("");
            ensure!(
                found == needed,
                "not a LoRA adapter for this model: key '{key}' is '{found}', not '{needed}'"
            );
        }
        let mut pairs = HashMap::new();
        for tensor in source.tensors.iter().filter(|tensor| !tensor.name.ends_with("_norm.weight")) {
            let name = tensor.name.strip_suffix(".lora_a").or(tensor.name.strip_suffix(".lora_b"));
            let name = name.ok_or_else(|| invalid!("tensor '{}' is not part of a LoRA pair", tensor.name))?;
            if !pairs.contains_key(name) {
                pairs.insert(name.to_owned(), Self::read_pair(model, &source, name)?);
            }
        }
        Ok(Self {
            alpha: source.metadata.get("adapter.lora.alpha")?.unwrap_or(0.0),
            metadata: source.metadata,
            pairs,
        })
    }

    fn read_pair(model: &Model, source: &Source, name: &str) -> Result<Pair> {
        let base = model.tensors.iter().find(|tensor| tensor.name == name);
        let dims @ [cols, rows, matrices, _] =
            base.ok_or_else(|| invalid!("the adapter changes '{name}', which this model lacks"))?.dims;
        if matrices > 1 || name.ends_with(".attn_kv_b.weight") {
            return Err(unsupported!(
                "the adapter changes the matrices of single experts or heads ('{name}'), which is not supported"
            ));
        }
        let part = |part: &str| {
            source
                .tensor(&format!("{name}.{part}"))
                .ok_or_else(|| invalid!("tensor '{name}.{part}' is missing"))
        };
        let (a, b) = (part("lora_a")?, part("lora_b")?);
        let rank = b.dims[0].max(1);
        let shapes = if name == "token_embd.weight" {
            [[rank, rows], [rank, cols]]
        } else {
            [[cols, rank], [rank, rows]]
        };
        Ok(Pair { factors: [Factor::read(source, a, shapes[0])?, Factor::read(source, b, shapes[1])?], dims })
    }

    /// Whether this was loaded for a model with the same shapes.
    pub fn fits(&self, model: &Model) -> bool {
        let has =
            |name: &str, dims| model.tensors.iter().any(|tensor| tensor.name == name && tensor.dims == dims);
        self.pairs.iter().all(|(name, pair)| has(name, pair.dims))
    }
}

/// A direction that is added to the output of some layers.
pub struct ControlVector {
    /// From layer 1 on: layer 0 never has one.
    directions: Vec<f32>,
    n_embd: usize,
    layers: std::ops::RangeInclusive<i32>,
}

impl ControlVector {
    pub fn new(
        model: &Model,
        directions: &[f32],
        n_embd: i32,
        first_layer: i32,
        last_layer: i32,
    ) -> Result<Self> {
        let width = model.config.n_embd;
        ensure!(
            usize::try_from(n_embd) == Ok(width),
            "the control vector is {n_embd} wide, but the model {width}"
        );
        let used = directions.len().min(width * model.config.n_layer);
        Ok(Self { directions: directions[..used].to_vec(), n_embd: width, layers: first_layer..=last_layer })
    }

    pub(super) fn direction(&self, layer: usize) -> Option<&[f32]> {
        self.directions
            .chunks_exact(self.n_embd)
            .nth(layer.checked_sub(1)?)
            .filter(|_| self.layers.contains(&(layer as i32)))
    }
}
