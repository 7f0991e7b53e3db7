//! LoRA adapters: a product of two thin matrices for each tensor that they change.

use std::collections::HashMap;

use crate::error::{Result, Within};
use crate::source::{Metadata, Source, TensorBytes, TensorInfo};

/// Adds `scale * b * a * x` to a matrix's product. For a table, row `i` of `a` takes the place of `a * x`.
pub struct LoraUpdate<'a> {
    pub a: &'a Factor,
    pub b: &'a Factor,
    pub scale: f32,
}

/// A matrix as its file has it.
pub struct Factor {
    pub tensor: TensorInfo,
    pub bytes: TensorBytes,
}

impl Factor {
    fn read(source: &Source, tensor: &TensorInfo, shape: [usize; 2]) -> Result<Self> {
        tensor.check_shape(&shape).within(|| "the adapter does not fit this model")?;
        tensor.check_type()?;
        Ok(Self { tensor: tensor.clone(), bytes: source.bytes(tensor)? })
    }
}

pub struct Lora {
    pub metadata: Metadata,
    alpha: f32,
    /// By the name of the tensor that they change.
    pairs: HashMap<String, LoraPair>,
}

struct LoraPair {
    /// `a` and `b`.
    factors: [Factor; 2],
    /// Of the tensor that they change.
    dims: [usize; 4],
}

impl Lora {
    /// For a model with this architecture and these tensors.
    pub fn load(source: Source, architecture: &str, model: &[TensorInfo]) -> Result<Self> {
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

    fn read_pair(model: &[TensorInfo], source: &Source, name: &str) -> Result<LoraPair> {
        let base = model.iter().find(|tensor| tensor.name == name);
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
        Ok(LoraPair {
            factors: [Factor::read(source, a, shapes[0])?, Factor::read(source, b, shapes[1])?],
            dims,
        })
    }

    /// Whether this was loaded for a model with the same shapes.
    pub fn fits(&self, model: &[TensorInfo]) -> bool {
        let has = |name: &str, dims| model.iter().any(|tensor| tensor.name == name && tensor.dims == dims);
        self.pairs.iter().all(|(name, pair)| has(name, pair.dims))
    }

    pub(super) fn update(&self, tensor: &str, strength: f32) -> Option<LoraUpdate<'_>> {
        let [a, b] = &self.pairs.get(tensor)?.factors;
        let scale =
            if self.alpha == 0.0 { strength } else { strength * self.alpha / b.tensor.dims[0] as f32 };
        Some(LoraUpdate { a, b, scale })
    }
}
