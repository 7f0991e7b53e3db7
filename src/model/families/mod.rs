//! The architectures. Each names its tensors and says which blocks they form.

mod bert;
mod deepseek;
mod ernie;
mod exaone;
mod gemma;
mod gemma4;
mod glm;
mod gpt_oss;
mod granite;
mod lfm2;
mod llama;
mod olmo;
mod parts;
mod phi3;
mod qwen;
mod qwen35;

use super::blocks::Network;
use super::keys::Keys;
use super::loader::Loader;
use super::rope::RopeKind::{self, Axes, Halves, Neighbours};
use super::rope::Sections::{Consecutive, Interleaved};
use crate::error::Result;

type Build = fn(&mut Loader) -> Result<Network>;

pub struct Family {
    name: &'static str,
    rope: RopeKind,
    /// Whether files that list rope sections use M-RoPE instead, as the family's models for pictures do.
    may_have_axes: bool,
    pub build: Build,
}

const fn family(name: &'static str, rope: RopeKind, build: Build) -> Family {
    Family { name, rope, may_have_axes: false, build }
}

impl Family {
    const fn or_with_axes(self) -> Self {
        Self { may_have_axes: true, ..self }
    }

    pub fn rope(&self, keys: Keys) -> Result<RopeKind> {
        let sections = if self.may_have_axes { keys.sizes("rope.dimension_sections", 4)? } else { None };
        Ok(if matches!(sections.as_deref(), Some([(1..), (1..), ..])) {
            Axes(Consecutive)
        } else {
            self.rope
        })
    }
}

const FAMILIES: &[Family] = &[
    family("bert", RopeKind::None, bert::build),
    family("deepseek2", Neighbours, deepseek::build),
    family("ernie4_5", Neighbours, llama::build_dense),
    family("ernie4_5-moe", Neighbours, ernie::build_moe),
    family("exaone", Halves, llama::build_dense),
    family("exaone4", Halves, exaone::build),
    family("gemma", Halves, gemma::build_gemma1),
    family("gemma2", Halves, gemma::build_gemma2),
    family("gemma3", Halves, gemma::build_gemma3),
    family("gemma4", Halves, gemma4::build),
    family("glm4", Neighbours, glm::build).or_with_axes(),
    family("glm4moe", Halves, glm::build_moe).or_with_axes(),
    family("gpt-oss", Halves, gpt_oss::build),
    family("granite", Neighbours, granite::build),
    family("granitemoe", Neighbours, granite::build_moe),
    family("internlm2", Neighbours, llama::build_dense),
    family("lfm2", Halves, lfm2::build),
    family("lfm2moe", Halves, lfm2::build_moe),
    family("llama", Neighbours, llama::build),
    family("minicpm", Neighbours, granite::build_minicpm),
    family("mistral3", Neighbours, llama::build_mistral3),
    family("olmo2", Halves, olmo::build),
    family("olmoe", Halves, olmo::build_moe),
    family("phi3", Halves, phi3::build),
    family("qwen2", Halves, llama::build_dense),
    family("qwen2moe", Halves, qwen::build_qwen2_moe),
    family("qwen2vl", Axes(Consecutive), llama::build_dense),
    family("qwen3", Halves, qwen::build_qwen3),
    family("qwen35", Axes(Interleaved), qwen35::build),
    family("qwen35moe", Axes(Interleaved), qwen35::build_moe),
    family("qwen3moe", Halves, qwen::build_qwen3_moe),
    family("qwen3next", Halves, qwen35::build_next),
    family("qwen3vl", Axes(Interleaved), qwen::build_qwen3_vl),
    family("qwen3vlmoe", Axes(Interleaved), qwen::build_qwen3_vl_moe),
    family("seed_oss", Halves, llama::build_seed_oss),
    family("smollm3", Neighbours, llama::build_smollm3),
];

pub fn find(architecture: &str) -> Result<&'static Family> {
    FAMILIES.iter().find(|family| family.name == architecture).ok_or_else(|| {
        let names: Vec<&str> = FAMILIES.iter().map(|family| family.name).collect();
        unsupported!("the architecture '{architecture}' is not supported; these are: {}", names.join(", "))
    })
}
