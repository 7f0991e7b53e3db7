//! What will be written: each file's header, and each tensor's name and type.

use std::sync::OnceLock;

use super::mix::{Mix, fitting};
use super::prune::Pruning;
use super::roles::{self, LAYER_EMBEDDINGS, TensorRole};
use super::{FileType, QuantizeOptions};
use crate::error::Result;
use crate::kernels;
use crate::quant::row_encoder;
use crate::quant::{self, TensorType};
use crate::source::{ALIGNMENT, Metadata, Source, StoredKeys, TensorInfo, Value, header};

/// Of the block formats.
const QUANTIZATION_VERSION: i128 = 2;
const MIB: f64 = (1 << 20) as f64;

/// One tensor on its way.
pub struct TensorStep<'a> {
    pub from: &'a TensorInfo,
    pub name: String,
    pub ty: TensorType,
    /// The type that it would have if its rows were whole blocks of that.
    wanted: TensorType,
    pub(super) importance: Option<&'a [f32]>,
    /// Made by the first thread that needs it.
    pub(super) guess: OnceLock<Result<Vec<f32>>>,
}

pub(super) struct Shard<'a> {
    pub header: Vec<u8>,
    pub steps: Vec<TensorStep<'a>>,
}

pub(super) struct QuantizePlan<'a> {
    pub shards: Vec<Shard<'a>>,
}

impl<'a> TensorStep<'a> {
    fn copy(from: &'a TensorInfo, name: String) -> Self {
        Self { from, name, ty: from.ty, wanted: from.ty, importance: None, guess: OnceLock::new() }
    }

    pub fn byte_len(&self) -> usize {
        self.ty.row_bytes(self.from.elements())
    }

    /// Fails for what a dry run only warns of.
    pub(super) fn check(&self, options: &QuantizeOptions) -> Result<()> {
        let (name, from, to) = (&self.from.name, self.from.ty, self.ty);
        if from == to {
            return Ok(());
        }
        if !kernels::supports(from) || !(kernels::can_encode(to) || row_encoder(to).is_some()) {
            return Err(unsupported!("tensor '{name}' cannot be converted from {from} to {to}"));
        }
        ensure!(
            !is_quantized(from) || options.allow_requantize,
            "tensor '{name}' is {from} already, and requantizing is disabled: start from the original weights, or \
             allow it (--allow-requantize)"
        );
        let is_table = matches!(TensorRole::of(name), TensorRole::Output | TensorRole::Embedding);
        let is_coarse = quant::needs_importance(to)
            || (to == TensorType::Q2_K && options.file_type == Some(FileType::Q2_K_S));
        let needed = self.from.elements() / self.from.dims[1].max(1);
        match options.importance.as_ref().map(|all| all.get(name.as_str())) {
            // That of the embeddings is of no use where they are not multiplied.
            Some(Some(given)) if given.len() != needed && TensorRole::of(name) != TensorRole::Embedding => {
                Err(invalid!(
                    "the importance matrix has {} values for tensor '{name}', which needs {needed}: is it of another model?",
                    given.len()
                ))
            }
            Some(None) if is_coarse && !is_table => {
                Err(invalid!("the importance matrix lacks tensor '{name}', which needs it for {to}"))
            }
            None if is_coarse && !is_table => Err(invalid!(
                "tensor '{name}' would be {to}, which requires an importance matrix (--imatrix)"
            )),
            _ => Ok(()),
        }
    }
}

impl<'a> Shard<'a> {
    fn new(keys: StoredKeys, steps: Vec<TensorStep<'a>>) -> Result<Self> {
        let header = header(keys, steps.iter().map(|step| (step.name.as_str(), step.ty, step.from.dims)))?;
        Ok(Self { header, steps })
    }

    pub fn byte_len(&self) -> u64 {
        let tensors = self.steps.iter().map(|step| step.byte_len().next_multiple_of(ALIGNMENT) as u64);
        self.header.len() as u64 + tensors.sum::<u64>()
    }
}

impl<'a> QuantizePlan<'a> {
    /// One file with the tensors as they are, but for those of a folder that llama.cpp wants as F32.
    pub fn copy(source: &'a Source, architecture: &str, keys: &[(String, Value)]) -> Result<Self> {
        let mut steps: Vec<_> =
            source.tensors.iter().map(|tensor| TensorStep::copy(tensor, tensor.name.clone())).collect();
        widen_vectors(source, architecture, &mut steps);
        let mut all = whole_keys(source)?;
        keys.iter().try_for_each(|(key, value)| all.set(key, value))?;
        Ok(Self { shards: vec![Shard::new(all, steps)?] })
    }

    /// `spelled_out` are the keys that pruning has added to the source's own.
    pub fn new(source: &'a Source, spelled_out: &Metadata, options: &QuantizeOptions<'a>) -> Result<Self> {
        // A projector can be quantized too.
        let architecture = source.metadata.get::<&str>("general.architecture")?;
        if architecture != Some("clip") {
            source.require_model()?;
        }
        let architecture = source.metadata.require("general.architecture")?;

        let pruning = Pruning(&options.pruned_layers);
        let renamed = |tensor: &'a TensorInfo| Some(TensorStep::copy(tensor, pruning.rename(&tensor.name)?));
        let mut steps: Vec<_> = source.tensors.iter().filter_map(renamed).collect();
        steps.sort_by(|one, other| order(one.from).cmp(&order(other.from)));
        if options.keep_shards {
            steps.sort_by_key(|step| source.shard_of(step.from));
        }
        widen_vectors(source, architecture, &mut steps);

        let mut keys = whole_keys(source)?;
        keys.set("general.quantization_version", &Value::Int(QUANTIZATION_VERSION))?;
        if let Some(file_type) = options.file_type {
            keys.set("general.file_type", &Value::Int(file_type as i128))?;
            choose_types(source, file_type, options, &mut steps)?;
        }
        spelled_out.iter().try_for_each(|(key, value)| keys.set(key, value))?;
        pruning.adjust(&source.metadata, &mut keys)?;
        // The number of layers that are left is no matter of choice.
        let is_settled =
            |key: &str| !options.pruned_layers.is_empty() && key == format!("{architecture}.block_count");
        options
            .keys
            .iter()
            .filter(|(key, _)| !is_settled(key))
            .try_for_each(|(key, value)| keys.set(key, value))?;
        Ok(Self {
            shards: if options.keep_shards {
                shards(source, keys, steps)?
            } else {
                vec![Shard::new(keys, steps)?]
            },
        })
    }

    pub fn steps(&self) -> impl Iterator<Item = &TensorStep<'a>> + Clone {
        self.shards.iter().flat_map(|shard| &shard.steps)
    }

    pub fn log_step(&self, step: &TensorStep, number: usize) {
        let (from, count) = (step.from, self.shards.iter().map(|shard| shard.steps.len()).sum::<usize>());
        let mut size = format!("{:8.2} MiB", from.byte_len() as f64 / MIB);
        if step.ty != from.ty {
            size += &format!(" -> {:8.2} MiB ({})", step.byte_len() as f64 / MIB, step.ty);
        }
        if step.ty != step.wanted {
            size += &format!(", since its rows do not fit {}", step.wanted);
        }
        let shape = from.dims.map(|dim| format!("{dim:6}")).join(", ");
        log_info!(
            "[{number:4}/{count:4}] {:36} - [{shape}], type = {:>6}, size = {size}",
            step.name,
            from.ty
        );
    }

    pub fn log_totals(&self) {
        let sum = |of: fn(&TensorStep) -> usize| self.steps().map(|step| of(step) as f64).sum::<f64>();
        let weights = sum(|step| step.from.elements()).max(1.0);
        for (what, bytes) in
            [("model", sum(|step| step.from.byte_len())), ("quant", sum(|step| step.byte_len()))]
        {
            log_info!(
                "libllama-rs: {what} size  = {:8.2} MiB ({:.2} BPW)",
                bytes / MIB,
                8.0 * bytes / weights
            );
        }
        let fallbacks = self.steps().filter(|step| step.ty != step.wanted).count();
        if fallbacks > 0 {
            log_warn!(
                "libllama-rs: {fallbacks} tensors fall back to a larger type, since their rows are not whole blocks"
            );
        }
    }
}

fn is_quantized(ty: TensorType) -> bool {
    ty.block_len() > 1
}

/// Tensors outside the layers first, then layer by layer.
fn order(tensor: &TensorInfo) -> (Option<usize>, &str) {
    (roles::layer(&tensor.name), &tensor.name)
}

fn whole_keys(source: &Source) -> Result<StoredKeys> {
    let mut keys = source.keys()?;
    SHARD_KEYS.iter().for_each(|key| keys.remove(key));
    Ok(keys)
}

/// A folder has everything in one type. In GGUF all but the ordinary weights are F32.
fn widen_vectors(source: &Source, architecture: &str, steps: &mut [TensorStep]) {
    for step in steps
        .iter_mut()
        .filter(|step| source.is_folder() && !roles::is_ordinary_weight(architecture, &step.name))
    {
        (step.ty, step.wanted) = (TensorType::F32, TensorType::F32);
    }
}

fn choose_types<'a>(
    source: &Source,
    file_type: FileType,
    options: &QuantizeOptions<'a>,
    steps: &mut [TensorStep<'a>],
) -> Result<()> {
    let (architecture, usual) = (source.metadata.require("general.architecture")?, file_type.usual_type());
    let names: Vec<_> = steps.iter().map(|step| step.name.as_str()).collect();
    let mut metadata = Metadata::default();
    let own = source.metadata.iter().filter(|(key, _)| !key.starts_with("tokenizer."));
    let given = options.keys.iter().map(|(key, value)| (key.as_str(), value));
    own.chain(given).for_each(|(key, value)| metadata.set(key, value.clone()));
    let mut mix = Mix::new(file_type, &metadata, &names, options.importance.is_some())?;
    for step in steps.iter_mut().filter(|step| roles::is_ordinary_weight(architecture, &step.name)) {
        let (name, role, [cols, rows, ..]) = (step.name.as_str(), TensorRole::of(&step.name), step.from.dims);
        if options.leave_output && role == TensorRole::Output {
            continue;
        }
        if step.from.dims[1..] == [1; 3] {
            // Such as a classifier with one label, which the converter treats as any other matrix.
            if source.is_folder() && name.starts_with("cls.") {
                step.ty = if is_quantized(usual) { TensorType::F16 } else { usual };
                step.wanted = step.ty;
            }
            continue;
        }
        let matched =
            options.tensor_types.iter().find(|(pattern, _)| pattern.is_match(name).unwrap_or(false));
        let for_role = match role {
            TensorRole::Embedding if name == LAYER_EMBEDDINGS && matched.is_some() => None,
            TensorRole::Embedding => options.embedding_type,
            TensorRole::Output => options.output_type,
            _ => None,
        };
        step.wanted = match (for_role, matched, options.output_type) {
            (Some(ty), ..) => ty,
            _ if !is_quantized(usual) => usual,
            (_, Some(&(_, ty)), _) => ty,
            _ if options.pure => usual,
            (.., Some(ty)) if mix.is_output(role) => ty,
            _ => mix.choose(name, cols),
        };
        step.ty = fitting(step.wanted, cols);
        let importance =
            options.importance.as_ref().and_then(|all| all.get(step.from.name.as_str()).copied());
        step.importance = importance.filter(|values| values.len() * rows == step.from.elements());
    }
    Ok(())
}

/// A shard's number, how many there are, and how many tensors they hold.
const SHARD_KEYS: [&str; 3] = ["split.no", "split.count", "split.tensors.count"];

fn shards<'a>(
    source: &Source,
    mut keys: StoredKeys,
    mut steps: Vec<TensorStep<'a>>,
) -> Result<Vec<Shard<'a>>> {
    let (tensors, count) = (steps.len(), steps.last().map_or(1, |step| source.shard_of(step.from).0 + 1));
    let shard = |index| {
        let rest = steps.split_off(steps.partition_point(|step| source.shard_of(step.from).0 <= index));
        // Only the first shard describes the model.
        let mut keys = std::mem::take(&mut keys);
        for (key, value) in SHARD_KEYS.into_iter().zip([index, count, tensors]).filter(|_| count > 1) {
            keys.set(key, &Value::Int(value as i128))?;
        }
        Shard::new(keys, std::mem::replace(&mut steps, rest))
    };
    (0..count).map(shard).collect()
}
