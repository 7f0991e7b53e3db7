//! Which tensors a file type gives more or fewer bits. The choices are llama.cpp's, so that a name such as Q4_K_M
//! means the same size everywhere.

use super::file_type::FileType as File;
use super::roles::{self, TensorRole};
use crate::error::Result;
use crate::quant::TensorType::{self, *};
use crate::source::Metadata;

/// A place among the layers.
#[derive(Clone, Copy)]
struct LayerDepth {
    index: usize,
    count: usize,
}

impl LayerDepth {
    fn is_in_first(self, parts: usize) -> bool {
        self.index < self.count / parts
    }

    fn is_outer(self) -> bool {
        self.is_in_first(8) || self.index >= 7 * self.count / 8
    }

    /// The outer eighths, and every third layer between them.
    fn is_favoured(self) -> bool {
        self.is_outer() || (self.index - self.count / 8) % 3 == 2
    }
}

pub struct Mix<'a> {
    file: File,
    architecture: &'a str,
    has_importance: bool,
    /// The embeddings are the output matrix too.
    is_tied: bool,
    layers: usize,
    experts: usize,
    /// Values are a small part of attention, so that more bits for them cost little.
    shares_values: bool,
    is_70b: bool,
    value_tensors: usize,
    /// How many tensors of each role have been given a type.
    seen: [usize; TensorRole::Other as usize + 1],
}

impl<'a> Mix<'a> {
    pub fn new(file: File, metadata: &'a Metadata, names: &[&str], has_importance: bool) -> Result<Self> {
        let architecture: &str = metadata.require("general.architecture")?;
        // Of a value for each layer, the first counts.
        let size = |key: &str| -> Result<Option<usize>> {
            let key = format!("{architecture}.{key}");
            match metadata.get::<Vec<i64>>(&key) {
                Ok(Some(sizes)) => Ok(sizes.first().map(|&size| size.max(0) as usize)),
                _ => metadata.get(&key),
            }
        };
        let heads = size("attention.head_count")?.unwrap_or(0);
        let kv_heads = size("attention.head_count_kv")?.unwrap_or(heads);
        let stored_layers = size("block_count")?.unwrap_or(0);
        // Layers that run several times count as often.
        let layers = match architecture {
            "nanbeige" => stored_layers * size("num_loops")?.unwrap_or(1),
            "graniteswitch" => stored_layers + 1,
            "inkling2_loop" => {
                let core = size("loop.end")?.unwrap_or(0).saturating_sub(size("loop.start")?.unwrap_or(0));
                stored_layers + core * size("loop.count")?.unwrap_or(1).saturating_sub(1)
            }
            _ => stored_layers,
        };
        let experts = size("expert_count")?.unwrap_or(0);
        let count = |role| names.iter().filter(|name| TensorRole::of(name) == role).count();
        Ok(Self {
            file,
            architecture,
            has_importance,
            is_tied: count(TensorRole::Output) == 0,
            layers: layers.min(i32::MAX as usize),
            experts,
            shares_values: heads.checked_div(kv_heads).is_some_and(|group| group >= 4),
            is_70b: match (architecture, layers) {
                ("llama", 80) => heads != kv_heads,
                ("qwen2" | "deci" | "olmo", 80) | ("jais2", 68) => true,
                _ => false,
            },
            value_tensors: count(TensorRole::Value),
            seen: Default::default(),
        })
    }

    /// Whether a tensor is treated as the output matrix.
    pub fn is_output(&self, role: TensorRole) -> bool {
        role == TensorRole::Output || (role == TensorRole::Embedding && self.is_tied)
    }

    /// The type of the next tensor, for a file type that is quantized. Tensors come in the order of the file.
    pub fn choose(&mut self, name: &str, cols: usize) -> TensorType {
        let (role, mut usual) = (TensorRole::of(name), self.file.usual_type());
        let is_named = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        match self.architecture {
            "glm5-next" if is_named(&["attn_q_a", "attn_q_b", "nextn.eh_proj"]) => return Q8_0,
            "muse-spark" if role == TensorRole::Side => usual = Q8_0,
            _ => {}
        }
        let index = self.seen[role as usize];
        self.seen[role as usize] += 1;
        let counted = LayerDepth {
            index,
            count: if role == TensorRole::Value { self.value_tensors } else { self.layers },
        };
        // With experts, a layer may have several tensors of one role.
        let named = roles::layer(name).filter(|_| self.experts > 1);
        let layer = named.map_or(counted, |index| LayerDepth { index, ..counted });

        let special = match role {
            _ if self.is_output(role) => Some(self.output(cols)),
            _ if self.file == File::MXFP4_MOE => {
                Some(if is_named(&["_exps.", "_chexps."]) { MXFP4 } else { Q8_0 })
            }
            TensorRole::Embedding => self.embedding(),
            _ if self.is_below_three_bits() => self.below_three_bits(role, counted),
            TensorRole::Value | TensorRole::Key if self.experts == 8 => Some(Q8_0),
            TensorRole::Value => Some(match self.value(counted).unwrap_or(usual) {
                Q3_K | Q4_K if self.is_70b => Q5_K,
                ty => ty,
            }),
            TensorRole::Query | TensorRole::Key if self.file == File::IQ3_XS => Some(IQ3_XXS),
            TensorRole::Query | TensorRole::Key if self.file == File::IQ3_XXS => Some(IQ2_S),
            TensorRole::AttentionOutput => self.attention_output(),
            TensorRole::Down => self.down(layer),
            TensorRole::Gate | TensorRole::Up if self.file == File::IQ3_XS && !layer.is_outer() => {
                Some(IQ3_XXS)
            }
            _ => None,
        };
        special.unwrap_or(usual)
    }

    fn is_falcon(&self) -> bool {
        self.architecture == "falcon"
    }

    fn is_below_three_bits(&self) -> bool {
        matches!(
            self.file,
            File::IQ1_S | File::IQ1_M | File::IQ2_XXS | File::IQ2_XS | File::IQ2_S | File::IQ2_M
        )
    }

    fn output(&self, cols: usize) -> TensorType {
        let fits = cols.is_multiple_of(self.file.usual_type().block_len());
        if !fits || self.is_falcon() || matches!(self.file, File::Q8_0 | File::MXFP4_MOE) {
            Q8_0
        } else if self.is_below_three_bits() || self.file == File::IQ3_XXS {
            Q5_K
        } else {
            Q6_K
        }
    }

    fn embedding(&self) -> Option<TensorType> {
        Some(match self.file {
            File::IQ1_S | File::IQ1_M | File::IQ2_XXS | File::IQ2_XS => Q2_K,
            File::IQ2_S | File::IQ2_M | File::IQ3_XXS => IQ3_S,
            File::TQ1_0 | File::TQ2_0 | File::Q2_0 => Q4_K,
            _ => return None,
        })
    }

    fn below_three_bits(&self, role: TensorRole, depth: LayerDepth) -> Option<TensorType> {
        let is_larger = matches!(self.file, File::IQ2_S | File::IQ2_M);
        let raised = if is_larger { IQ3_S } else { Q2_K };
        Some(match role {
            TensorRole::Value if self.shares_values || self.experts >= 4 => Q4_K,
            TensorRole::Value => raised,
            TensorRole::Key if self.experts == 8 => Q4_K,
            TensorRole::Down if depth.is_in_first(8) => raised,
            TensorRole::AttentionOutput if self.experts == 8 => Q5_K,
            TensorRole::AttentionOutput if is_larger => IQ3_S,
            TensorRole::AttentionOutput if matches!(self.file, File::IQ1_S | File::IQ1_M) => IQ2_XXS,
            _ => return None,
        })
    }

    fn value(&self, depth: LayerDepth) -> Option<TensorType> {
        Some(match self.file {
            File::Q2_K | File::Q2_K_S | File::IQ3_XXS | File::IQ3_XS | File::IQ3_S if self.shares_values => {
                Q4_K
            }
            File::IQ4_NL | File::IQ4_XS if self.shares_values => Q5_K,
            File::Q2_K => Q3_K,
            File::IQ3_XXS if !self.has_importance => IQ3_S,
            File::Q3_K_M if depth.index < 2 => Q5_K,
            File::Q3_K_M | File::IQ3_M => Q4_K,
            File::Q3_K_L => Q5_K,
            File::Q4_K_S if depth.index < 4 => Q5_K,
            File::Q4_K_M | File::Q5_K_M if depth.is_favoured() => Q6_K,
            _ => return None,
        })
    }

    fn attention_output(&self) -> Option<TensorType> {
        if self.is_falcon() {
            return (self.file == File::Q3_K_L).then_some(Q4_K);
        }
        if self.experts == 8 {
            let is_middling =
                matches!(self.file.usual_type(), Q2_K | Q3_K | Q4_K | IQ3_XXS | IQ3_S | IQ4_NL | IQ4_XS);
            return (is_middling && !matches!(self.file, File::Q2_K_S | File::Q3_K_L)).then_some(Q5_K);
        }
        Some(match self.file {
            File::Q2_K => Q3_K,
            File::IQ3_XXS => IQ3_S,
            File::Q3_K_M | File::IQ3_M => Q4_K,
            File::Q3_K_L => Q5_K,
            _ => return None,
        })
    }

    fn down(&self, depth: LayerDepth) -> Option<TensorType> {
        let (is_early, is_favoured, is_falcon) =
            (depth.is_in_first(8), depth.is_favoured(), self.is_falcon());
        Some(match self.file {
            File::Q2_K => Q3_K,
            File::Q2_K_S | File::IQ3_M if is_early => Q4_K,
            File::IQ3_M if self.experts == 8 && is_favoured => Q4_K,
            File::IQ3_XXS if !self.has_importance && is_early => Q4_K,
            File::IQ3_XXS if !self.has_importance => Q3_K,
            File::Q3_K_M if depth.is_in_first(16) => Q5_K,
            File::Q3_K_M if !is_falcon || is_favoured => Q4_K,
            File::Q3_K_L if is_falcon => Q4_K,
            File::Q3_K_L => Q5_K,
            File::Q4_K_S if is_early && !is_falcon => Q5_K,
            File::Q4_K_M if is_falcon && is_favoured && !depth.is_in_first(16) => Q5_K,
            File::Q4_K_M | File::Q5_K_M if is_favoured => Q6_K,
            File::IQ4_NL | File::IQ4_XS if is_early && !self.has_importance => Q5_K,
            File::Q4_0 if is_early && self.has_importance => Q4_1,
            File::Q5_0 if is_early && self.has_importance => Q5_1,
            _ => return None,
        })
    }
}

/// `wanted` if rows of `cols` are whole blocks of it, or else a type with shorter blocks and no fewer bits.
pub fn fitting(wanted: TensorType, cols: usize) -> TensorType {
    let shorter = match wanted {
        IQ1_S | IQ1_M | IQ2_XXS | IQ2_XS | IQ2_S | IQ3_XXS | IQ3_S | IQ4_XS => IQ4_NL,
        Q1_0 | Q2_0 | TQ1_0 | TQ2_0 | Q2_K | Q3_K => Q4_0,
        Q4_K | NVFP4 => Q5_0,
        Q5_K => Q5_1,
        Q6_K => Q8_0,
        _ => F16,
    };
    [wanted, shorter].into_iter().find(|ty| cols.is_multiple_of(ty.block_len())).unwrap_or(F16)
}
