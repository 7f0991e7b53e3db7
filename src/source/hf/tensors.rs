//! A folder's tensors under their GGUF names and in GGUF's row order. No matrix is read or copied here.

use std::ops::Range;

use super::config::{Head, HfConfig};
use super::family::Switch;
use super::gemma;
use super::naming::{JOINED_EXPERTS, Renamed};
use super::safetensors::Stored;
use crate::error::Result;
use crate::kernels::Matrix;
use crate::os::grow::Grow;
use crate::quant::TensorType;
use crate::source::experts::ExpertStacks;
use crate::source::tensor::TensorLayout;
use crate::source::{Source, TensorInfo, Value, extension};

/// Each dtype with its tensor type and the `general.file_type` of a model that has it.
const TYPES: [(&str, TensorType, i128); 3] =
    [("F32", TensorType::F32, 0), ("F16", TensorType::F16, 1), ("BF16", TensorType::BF16, 32)];

/// Far above any real model.
const MAX_EXPERTS: usize = 1 << 16;

pub fn add_all(stored: Vec<Stored>, config: &HfConfig, source: &mut Source) -> Result<()> {
    let naming = config.family.naming;
    let mut renamed = Vec::new();
    for tensor in stored.iter().filter(|tensor| !naming.is_unused(&tensor.name)) {
        let to =
            naming.rename(&tensor.name).ok_or_else(|| unsupported!("unknown tensor '{}'", tensor.name))?;
        renamed.make_room(1, "the list of tensors")?;
        renamed.push((tensor, to));
    }
    let has = |stem: &str| renamed.iter().any(|(_, to)| to.stem == stem);
    let (is_tied, has_classifier) = (config.is_tied, has("cls.output"));
    // Of two tied matrices, a file may keep either.
    let has_only_output = is_tied && !has("token_embd");
    if !is_tied && !has("output") && !config.family.is_encoder() {
        source.set_key(extension::TIED_OUTPUT, Value::Bool(false))?;
    }

    let mut stacks = ExpertStacks::default();
    for (tensor, mut to) in renamed {
        match to.stem {
            _ if !is_read(&to, config)? => continue,
            "output" if has_only_output => to.stem = "token_embd",
            // BERT's pooler is the first half of a classifier's head, and of no use without the second.
            "cls" if !has_classifier || config.head != Head::Usual => continue,
            "score" | "cls.output" if config.head == Head::Replaced => continue,
            "score" | "cls.output" if config.head == Head::PerToken => to.stem = "pipeline.0",
            _ => {}
        }
        let name = to.name();
        match to.expert {
            Some(expert) => stacks.add(name, expert, plain(tensor.name.clone(), tensor)?),
            None if to.stem == JOINED_EXPERTS => {
                split_experts(&name, tensor)?.into_iter().try_for_each(|half| source.insert(half))?;
            }
            None if config.family.is_gemma() && to.stem.ends_with("norm") => {
                gemma::add_raised_norm(&plain(name, tensor)?, source)?;
            }
            None => source.insert(single(name, tensor, config)?)?,
        }
    }
    stacks.insert_into(source)?;

    let embeddings =
        source.tensor("token_embd.weight").ok_or_else(|| invalid!("the token embeddings are missing"))?;
    let (n_vocab, rows) = (config.n_vocab, embeddings.dims[1]);
    ensure!(n_vocab == rows, "'vocab_size' is {n_vocab}, but the token embeddings have {rows} rows");
    if let Some(&(.., file_type)) = TYPES.iter().find(|(_, ty, _)| *ty == embeddings.ty) {
        source.metadata.set("general.file_type", Value::Int(file_type));
    }
    Ok(())
}

/// transformers builds the model from its settings, and passes over the layers and biases that they do not ask for.
fn is_read(tensor: &Renamed, config: &HfConfig) -> Result<bool> {
    let biases = &config.family.biases;
    let switch = match tensor.stem {
        _ if tensor.layer.is_some_and(|layer| layer >= config.n_layer) => return Ok(false),
        _ if !tensor.is_bias || config.family.is_encoder() => return Ok(true),
        "attn_q" | "attn_k" | "attn_v" => biases.qkv,
        "attn_output" => biases.attention_output,
        "ffn_gate" | "ffn_up" | "ffn_down" => biases.ffn,
        "score" => return Ok(config.head == Head::PerToken),
        _ => Switch::Off,
    };
    switch.is_on(config.settings())
}

/// A tensor as it lies in its file.
pub fn plain(name: String, stored: &Stored) -> Result<TensorInfo> {
    let Stored { name: stored_name, dtype, .. } = stored;
    let Some(&(_, ty, _)) = TYPES.iter().find(|(known, ..)| known == dtype) else {
        return Err(unsupported!("tensor '{stored_name}' is {dtype}; only F32, F16 and BF16 can be read"));
    };
    let tensor = TensorInfo::new(name, ty, &stored.shape, TensorLayout::Plain(stored.start))?;
    ensure!(
        tensor.byte_len() as u64 == stored.byte_len,
        "the size of tensor '{stored_name}' belies its shape"
    );
    Ok(tensor)
}

/// The gates and the up matrices of [`JOINED_EXPERTS`].
fn split_experts(name: &str, stored: &Stored) -> Result<[TensorInfo; 2]> {
    let joined = plain(name.to_owned(), stored)?;
    let [cols, rows, experts, rest] = joined.dims;
    ensure!(
        joined.elements() > 0 && rows.is_multiple_of(2) && rest == 1 && experts <= MAX_EXPERTS,
        "tensor '{}' has an impossible shape",
        stored.name
    );
    let half = |part: &str, index: usize| {
        let start = |expert| joined.locate((2 * expert + index) * joined.ty.row_bytes(cols * rows / 2)).0;
        let shape = [cols, rows / 2, experts].map(|dim| dim as u64);
        TensorInfo::new(
            name.replace(JOINED_EXPERTS, part),
            joined.ty,
            &shape,
            TensorLayout::Stacked((0..experts).map(start).collect()),
        )
    };
    Ok([half("ffn_gate_exps", 0)?, half("ffn_up_exps", 1)?])
}

fn single(name: String, stored: &Stored, config: &HfConfig) -> Result<TensorInfo> {
    let is_rotated = name.contains(".attn_q.") || name.contains(".attn_k.");
    let mut tensor = plain(name, stored)?;
    if config.family.joins_pairs() && is_rotated {
        // Each element of a bias counts as a row.
        let (rows, head_rows) = (stored.shape.last().map_or(0, |&rows| rows as usize), config.head_dim);
        ensure!(
            rows > 0 && rows.is_multiple_of(head_rows),
            "tensor '{}' has {rows} rows, which are not whole heads of {head_rows}",
            stored.name
        );
        tensor.layout =
            TensorLayout::SplitPairs { start: stored.start, head_rows, row_bytes: tensor.byte_len() / rows };
    }
    Ok(tensor)
}

/// Some of a tensor's elements.
pub fn floats(source: &Source, tensor: &TensorInfo, elements: Range<usize>) -> Result<Vec<f32>> {
    let (ty, mut bytes, mut values) = (tensor.ty, Vec::new(), Vec::new());
    ensure!(!elements.is_empty(), "tensor '{}' is empty", tensor.name);
    bytes.try_resize(ty.row_bytes(elements.len()), 0, &tensor.name)?;
    values.try_resize(elements.len(), 0.0, &tensor.name)?;
    source.read_at(tensor, ty.row_bytes(elements.start), &mut bytes)?;
    Matrix { ty, rows: 1, cols: values.len(), bytes: &bytes, packed: false }.read_row(0, &mut values);
    Ok(values)
}

/// Adds a tensor that is computed from the folder.
pub fn add_floats(
    source: &mut Source,
    name: &str,
    dims: &[usize],
    values: impl Iterator<Item = f32>,
) -> Result<()> {
    let shape: Vec<_> = dims.iter().map(|&dim| dim as u64).collect();
    source.add_filled_tensor(name, TensorType::F32, &shape, |_, out| {
        out.as_chunks_mut().0.iter_mut().zip(values).for_each(|(out, value)| *out = value.to_le_bytes());
        Ok(())
    })
}
