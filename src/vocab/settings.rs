//! Which tokenizer a model has, and its switches: the family's defaults, then what the file says.

use super::bytes::SPACE_MARK;
use super::encode::pipeline::keys;
use super::split::names::{self, Habits, NamedSplit};
use crate::error::Result;
use crate::metadata::Metadata;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum VocabKind {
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

/// The values of `tokenizer.ggml.model` that mean [`VocabKind::Bpe`].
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

/// Which stretches of text between special tokens get a space in front.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Prefix {
    #[default]
    Never,
    /// The first, unless it has one.
    First,
    /// Each that has none.
    Lacking,
    Each,
}

impl Prefix {
    pub fn is_due(self, text: &[u8], is_first: bool) -> bool {
        let lacks_one = !text.starts_with(b" ") && !text.starts_with(SPACE_MARK);
        match self {
            Self::Never => false,
            Self::First => is_first && lacks_one,
            Self::Lacking => lacks_one,
            Self::Each => true,
        }
    }
}

#[derive(Default)]
pub struct VocabSettings {
    pub kind: VocabKind,
    pub bpe_model: BpeModel,
    pub pre: NamedSplit,
    /// It takes the place of the tokenizer that the usual keys describe.
    pub has_pipeline: bool,
    pub add_bos: bool,
    pub add_eos: bool,
    pub add_sep: bool,
    pub prefix: Prefix,
    pub collapse_spaces: bool,
    /// Detokenizing takes out the spaces before punctuation.
    pub clean_spaces: bool,
    pub compose: bool,
    pub lowercase: bool,
    pub strip_accents: bool,
    pub tag_dna: bool,
}

impl VocabSettings {
    pub fn read(metadata: &Metadata) -> Result<Self> {
        let (kind, bpe_model) = family(metadata.require("tokenizer.ggml.model")?)?;
        if kind == VocabKind::None {
            return Ok(Self::default());
        }
        let has_pipeline = metadata.value(keys::DESCRIPTION).is_some();
        let pre = match (kind, bpe_model) {
            _ if has_pipeline => NamedSplit::default(),
            (VocabKind::Bpe, BpeModel::Gemma4) => names::find("gemma4")?,
            (VocabKind::Bpe, _) => names::find(metadata.get("tokenizer.ggml.pre")?.unwrap_or_default())?,
            _ => NamedSplit::default(),
        };
        let flag = |name: &str, default: bool| -> Result<bool> {
            Ok(metadata.get(&format!("tokenizer.ggml.{name}"))?.unwrap_or(default))
        };
        let word_piece = kind == VocabKind::WordPiece;
        let sentence_piece = kind == VocabKind::SentencePiece;
        let lowercase = flag(
            "normalizer.lowercase",
            word_piece || bpe_model == BpeModel::Whitespace && !pre.has(Habits::KEEPS_CASE),
        )?;
        Ok(Self {
            kind,
            bpe_model,
            pre,
            has_pipeline,
            add_bos: pre.has(Habits::NEEDS_BOS)
                || flag("add_bos_token", sentence_piece || word_piece || pre.has(Habits::ADDS_BOS))?,
            add_eos: flag("add_eos_token", kind == VocabKind::Unigram)?,
            add_sep: flag("add_sep_token", word_piece || pre.has(Habits::ADDS_SEP))?,
            prefix: prefix(metadata, kind, pre)?,
            collapse_spaces: flag("remove_extra_whitespaces", false)?,
            clean_spaces: flag("clean_spaces", word_piece || pre.has(Habits::CLEANS_SPACES))?,
            compose: flag("normalizer.nfc", false)?,
            lowercase,
            strip_accents: flag("normalizer.strip_accents", lowercase)?,
            tag_dna: flag("dna_auto_tags", false)?,
        })
    }
}

fn family(model: &str) -> Result<(VocabKind, BpeModel)> {
    let plain = |kind| (kind, BpeModel::default());
    Ok(match model {
        "no_vocab" | "none" => plain(VocabKind::None),
        "llama" => plain(VocabKind::SentencePiece),
        "bert" => plain(VocabKind::WordPiece),
        "t5" => plain(VocabKind::Unigram),
        "rwkv" => plain(VocabKind::Rwkv),
        "plamo2" => plain(VocabKind::Plamo2),
        "plamo3" => plain(VocabKind::Plamo3),
        "test" => plain(VocabKind::Test),
        "gpt2" => (VocabKind::Bpe, BpeModel::Gpt2),
        "gemma4" => (VocabKind::Bpe, BpeModel::Gemma4),
        "whitespace" => (VocabKind::Bpe, BpeModel::Whitespace),
        "hybriddna" => (VocabKind::Bpe, BpeModel::HybridDna),
        _ => return Err(unsupported!("unknown tokenizer '{model}'")),
    })
}

/// The scheme is Metaspace's, and says more than SentencePiece's flag.
fn prefix(metadata: &Metadata, kind: VocabKind, pre: NamedSplit) -> Result<Prefix> {
    let scheme = match metadata.get("tokenizer.ggml.metaspace.prepend_scheme")? {
        None => None,
        Some("never") => Some(Prefix::Never),
        Some("first") => Some(Prefix::First),
        Some("always") => Some(Prefix::Lacking),
        Some(scheme) => return Err(unsupported!("unknown metaspace prepend scheme '{scheme}'")),
    };
    let flag = metadata.get("tokenizer.ggml.add_space_prefix")?;
    Ok(match kind {
        VocabKind::Bpe => scheme.filter(|_| pre.has(Habits::MARKS_SPACES)).unwrap_or_default(),
        VocabKind::SentencePiece if flag != Some(false) => scheme.unwrap_or(Prefix::Each),
        VocabKind::Unigram if flag == Some(true) => Prefix::Each,
        VocabKind::WordPiece => Prefix::Each,
        _ => Prefix::Never,
    })
}
