//! The tokens that have a role. Files often leave roles out, so most are also recognised by name.

use super::settings::{BpeModel, VocabKind, VocabSettings};
use super::split::names::Habits;
use super::tokens::{Attributes, VocabTokens};
use super::{VOCABULARY, bytes, hash_order};
use crate::error::Result;
use crate::metadata::Metadata;
use crate::os::grow::try_collect;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Specials {
    pub bos: Option<i32>,
    pub eos: Option<i32>,
    /// End of turn.
    pub eot: Option<i32>,
    /// End of message.
    pub eom: Option<i32>,
    pub unknown: Option<i32>,
    pub sep: Option<i32>,
    pub pad: Option<i32>,
    pub mask: Option<i32>,
    pub newline: Option<i32>,
    pub fim_prefix: Option<i32>,
    pub fim_suffix: Option<i32>,
    pub fim_middle: Option<i32>,
    pub fim_pad: Option<i32>,
    pub fim_repo: Option<i32>,
    pub fim_sep: Option<i32>,
}

// Lists of token names, separated by spaces.
const END_OF_TURN: &str = "<|eot_id|> <|im_end|> <|end|> <end_of_turn> <|endoftext|> <|end_of_text|> <EOT> \
    _<EOT> [EOT] <｜end▁of▁sentence｜> <end_of_utterance>";
const OTHER_ENDS: &str = "<|eot|> <|return|> <|call|> <|flush|> <|calls|> </s> <|eom_id|> [EOS] <eos> <turn|> \
    <|tool_response> [e~[ <|ifm|im_end|>";
const NEXT_SPEAKERS: &str = "<|user|> <|observation|>";
const FIM_PREFIX: &str = "<|fim_prefix|> <fim-prefix> <fim_prefix> <｜fim▁begin｜> <PRE> ▁<PRE> <|code_prefix|> \
    <|prefix|> <|plamo:fim_prefix|>";
const FIM_SUFFIX: &str = "<|fim_suffix|> <fim-suffix> <fim_suffix> <｜fim▁hole｜> <SUF> ▁<SUF> <|code_suffix|> \
    <|suffix|> <|plamo:fim_suffix|>";
const FIM_MIDDLE: &str = "<|fim_middle|> <fim-middle> <fim_middle> <｜fim▁end｜> <MID> ▁<MID> <|code_middle|> \
    <|middle|> <|plamo:fim_middle|>";
const FIM_PAD: &str = "<|fim_pad|> <fim-pad> <fim_pad> <PAD> [PAD]";
const FIM_REPO: &str = "<|fim_repo|> <|repo_name|> <fim-repo> <REPO> <reponame>";
const FIM_SEP: &str = "<|file_sep|> <|plamo:file_separator|>";
/// The markup of the Harmony format, which programs parse out of generated text.
const HARMONY_MARKUP: &str = "<|channel|> <|message|> <|start|> <|constrain|>";

fn named(tokens: &VocabTokens, names: &str) -> Vec<i32> {
    names.split_ascii_whitespace().filter_map(|name| tokens.find(name)).collect()
}

impl Specials {
    pub(super) fn defaults(settings: &VocabSettings, tokens: &VocabTokens) -> Self {
        let id = |id| tokens.checked(id);
        let none = Self::default();
        match settings.kind {
            VocabKind::SentencePiece => Self { unknown: id(0), bos: id(1), eos: id(2), ..none },
            VocabKind::Plamo2 | VocabKind::Plamo3 => {
                Self { unknown: id(0), bos: id(1), eos: id(2), pad: id(3), ..none }
            }
            VocabKind::Unigram => Self { pad: id(0), eos: id(1), unknown: id(2), ..none },
            VocabKind::WordPiece => {
                Self { pad: id(0), unknown: id(100), bos: id(101), sep: id(102), mask: id(103), ..none }
            }
            VocabKind::Bpe if settings.bpe_model == BpeModel::Gemma4 => none,
            VocabKind::Bpe if settings.pre.has(Habits::LACKS_BOS) => Self { eos: id(11), ..none },
            VocabKind::Bpe => Self { bos: id(11), eos: id(11), ..none },
            VocabKind::None | VocabKind::Rwkv | VocabKind::Test => none,
        }
    }

    /// Takes each role from the file's keys, or else by name, which makes that token a control token.
    pub(super) fn read(&mut self, metadata: &Metadata, tokens: &mut VocabTokens) -> Result<()> {
        let roles: [(_, &[&str], _); _] = [
            (&mut self.bos, &["bos"], ""),
            (&mut self.eos, &["eos"], ""),
            (&mut self.eot, &["eot"], END_OF_TURN),
            (&mut self.eom, &["eom"], "<|eom_id|>"),
            (&mut self.unknown, &["unknown"], ""),
            (&mut self.sep, &["seperator"], ""),
            (&mut self.pad, &["padding"], ""),
            (&mut self.mask, &["mask"], ""),
            (&mut self.fim_prefix, &["fim_pre", "prefix"], FIM_PREFIX),
            (&mut self.fim_suffix, &["fim_suf", "suffix"], FIM_SUFFIX),
            (&mut self.fim_middle, &["fim_mid", "middle"], FIM_MIDDLE),
            (&mut self.fim_pad, &["fim_pad"], FIM_PAD),
            (&mut self.fim_repo, &["fim_rep"], FIM_REPO),
            (&mut self.fim_sep, &["fim_sep"], FIM_SEP),
        ];
        for (role, keys, names) in roles {
            for key in keys.iter().map(|key| format!("tokenizer.ggml.{key}_token_id")) {
                // An id outside the vocabulary, such as -1, is how a config says that there is no such token.
                *role = metadata.get(&key)?.map_or(*role, |id| tokens.checked(id));
            }
            if role.is_none() {
                *role = hash_order::first(&named(tokens, names), tokens);
                role.iter().for_each(|&id| tokens.attributes_mut(id).insert(Attributes::CONTROL));
            }
        }
        let unused = tokens.with(Attributes::CONTROL).filter(|(_, text)| bytes::contains(text, "unused"));
        for id in try_collect(unused.map(|(id, _)| id), VOCABULARY)? {
            tokens.attributes_mut(id).insert(Attributes::UNUSED);
        }
        Ok(())
    }
}

/// The tokens that end generation. Their attributes are corrected on the way.
pub fn end_of_generation(
    specials: &Specials,
    settings: &VocabSettings,
    tokens: &mut VocabTokens,
) -> Vec<i32> {
    let speakers = if settings.pre.has(Habits::ENDS_AT_SPEAKER) { NEXT_SPEAKERS } else { "" };
    let mut ends = [END_OF_TURN, OTHER_ENDS, speakers].map(|names| named(tokens, names)).concat();
    for &id in &ends {
        tokens.attributes_mut(id).insert(Attributes::CONTROL);
    }
    for id in named(tokens, HARMONY_MARKUP) {
        *tokens.attributes_mut(id) = Attributes::USER_DEFINED;
    }
    let Specials { eos, eot, eom, fim_pad, fim_repo, fim_sep, .. } = *specials;
    ends.extend([eos, eot, eom, fim_pad, fim_repo, fim_sep].into_iter().flatten());

    let any_ends = |names| named(tokens, names).iter().any(|id| ends.contains(id));
    // With these, `<|end|>` only closes one of a turn's messages.
    let harmony = any_ends("<|call|> <|calls|>") && any_ends("<|return|> <|flush|>");
    // With these, `</s>` is the HTML tag.
    let html = any_ends("<|tool_response> <|plamo:eos|>") || tokens.find("<rfl:parameter name=\"").is_some();
    for (applies, name, attributes) in
        [(harmony, "<|end|>", Attributes::USER_DEFINED), (html, "</s>", Attributes::NORMAL)]
    {
        if let Some(id) = tokens.find(name).filter(|_| applies) {
            ends.retain(|&end| end != id);
            *tokens.attributes_mut(id) = attributes;
        }
    }
    ends.sort_unstable();
    ends.dedup();
    ends
}

/// GGUF's usual keys do not tell of tokens that swallow the white space beside them, so those models are known by name.
pub fn mark_space_eaters(metadata: &Metadata, tokens: &mut VocabTokens) -> Result<()> {
    let mentions = |key, names: &[&str]| -> Result<bool> {
        let value = metadata.get::<&[u8]>(key)?.unwrap_or_default();
        Ok(names
            .iter()
            .any(|name| value.windows(name.len()).any(|part| part.eq_ignore_ascii_case(name.as_bytes()))))
    };
    let (eaters, side) =
        if mentions("tokenizer.ggml.pre", &["jina-v2-de", "jina-v2-es", "jina-v2-code", "mmbert"])?
            || mentions("general.architecture", &["nomic-bert-moe", "jina-bert-v3"])?
        {
            (named(tokens, "<mask>"), Attributes::STRIP_LEFT)
        } else if mentions("general.name", &["phi-3", "phi3"])? {
            let exempt = named(tokens, "<unk> <s> <|endoftext|>");
            let all = tokens.with(Attributes::NAMED).map(|(id, _)| id).chain(tokens.find("</s>"));
            (try_collect(all.filter(|id| !exempt.contains(id)), VOCABULARY)?, Attributes::STRIP_RIGHT)
        } else if mentions("general.name", &["modern-bert"])? {
            (named(tokens, "[MASK]"), Attributes::STRIP_LEFT)
        } else {
            return Ok(());
        };
    eaters.into_iter().for_each(|id| tokens.attributes_mut(id).insert(side));
    Ok(())
}
