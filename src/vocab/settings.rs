//! Which tokenizer a model has, and its switches: the family's defaults, then what the file says.

use super::split::names::{self, Habits, PreTokenizer};
use crate::error::Result;
use crate::source::Metadata;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    None,
    SentencePiece,
    Bpe,
    WordPiece,
    Unigram,
    Rwkv,
    Plamo2,
    Plamo3,
    /// Hashes chunks of text, for models with random weights.
    Test,
}

/// The values of `tokenizer.ggml.model` that mean [`Kind::Bpe`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BpeModel {
    #[default]
    Gpt2,
    Gemma4,
    /// Drops all white space.
    Whitespace,
    /// Cuts DNA into k-mers.
    HybridDna,
}

#[derive(Default)]
pub struct Settings {
    pub kind: Kind,
    pub bpe_model: BpeModel,
    pub pre: PreTokenizer,
    pub add_bos: bool,
    pub add_eos: bool,
    pub add_sep: bool,
    /// A space goes before each stretch of text.
    pub space_prefix: bool,
    /// A space goes before the whole text, unless one is there.
    pub leading_space: bool,
    pub collapse_spaces: bool,
    /// Detokenizing takes out the spaces before punctuation.
    pub clean_spaces: bool,
    pub compose: bool,
    pub lowercase: bool,
    pub strip_accents: bool,
    pub tag_dna: bool,
}

impl Settings {
    pub fn read(metadata: &Metadata) -> Result<Self> {
        let (kind, bpe_model) = family(metadata.require("tokenizer.ggml.model")?)?;
        if kind == Kind::None {
            return Ok(Self::default());
        }
        let pre = match (kind, bpe_model) {
            (Kind::Bpe, BpeModel::Gemma4) => names::find("gemma4")?,
            (Kind::Bpe, _) => names::find(metadata.get("tokenizer.ggml.pre")?.unwrap_or_default())?,
            _ => PreTokenizer::default(),
        };
        let flag = |name: &str, default: bool| -> Result<bool> {
            Ok(metadata.get(&format!("tokenizer.ggml.{name}"))?.unwrap_or(default))
        };
        let word_piece = kind == Kind::WordPiece;
        let sentence_piece = kind == Kind::SentencePiece;
        let lowercase = flag("normalizer.lowercase", !pre.has(Habits::KEEPS_CASE))?;
        Ok(Self {
            kind,
            bpe_model,
            pre,
            add_bos: pre.has(Habits::NEEDS_BOS)
                || flag("add_bos_token", sentence_piece || word_piece || pre.has(Habits::ADDS_BOS))?,
            add_eos: flag("add_eos_token", kind == Kind::Unigram)?,
            add_sep: flag("add_sep_token", word_piece || pre.has(Habits::ADDS_SEP))?,
            space_prefix: flag("add_space_prefix", sentence_piece)?,
            leading_space: leading_space(metadata, kind)?,
            collapse_spaces: flag("remove_extra_whitespaces", false)?,
            clean_spaces: flag("clean_spaces", word_piece || pre.has(Habits::CLEANS_SPACES))?,
            compose: flag("normalizer.nfc", false)?,
            lowercase,
            strip_accents: flag("normalizer.strip_accents", lowercase)?,
            tag_dna: flag("dna_auto_tags", false)?,
        })
    }
}

fn family(model: &str) -> Result<(Kind, BpeModel)> {
    let plain = |kind| (kind, BpeModel::default());
    Ok(match model {
        "no_vocab" | "none" => plain(Kind::None),
        "llama" => plain(Kind::SentencePiece),
        "bert" => plain(Kind::WordPiece),
        "t5" => plain(Kind::Unigram),
        "rwkv" => plain(Kind::Rwkv),
        "plamo2" => plain(Kind::Plamo2),
        "plamo3" => plain(Kind::Plamo3),
        "test" => plain(Kind::Test),
        "gpt2" => (Kind::Bpe, BpeModel::Gpt2),
        "gemma4" => (Kind::Bpe, BpeModel::Gemma4),
        "whitespace" => (Kind::Bpe, BpeModel::Whitespace),
        "hybriddna" => (Kind::Bpe, BpeModel::HybridDna),
        _ => return Err(unsupported!("unknown tokenizer '{model}'")),
    })
}

/// Only BPE heeds the scheme; the other kinds go by `add_space_prefix`.
fn leading_space(metadata: &Metadata, kind: Kind) -> Result<bool> {
    match metadata.get("tokenizer.ggml.metaspace.prepend_scheme")? {
        None | Some("never") => Ok(false),
        Some("first") => Ok(kind == Kind::Bpe),
        Some("always") if kind != Kind::Bpe => Ok(false),
        Some(scheme) => {
            Err(unsupported!("this tokenizer cannot have the metaspace prepend scheme '{scheme}'"))
        }
    }
}
