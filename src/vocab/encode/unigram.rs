//! SentencePiece's unigram model, as in T5 and XLM-RoBERTa: the cut whose tokens' scores add up highest.

use std::borrow::Cow;

use super::Session;
use super::charsmap::CharsMap;
use crate::error::Result;
use crate::metadata::Metadata;
use crate::os::grow::{Grow, try_collect};
use crate::vocab::bytes::SPACE_MARK;
use crate::vocab::settings::{Prefix, VocabSettings};
use crate::vocab::tokens::{Attributes, VocabTokens};
use crate::vocab::trie::ByteTrie;
use crate::vocab::{TOKENIZING, unicode};

/// How far below the worst token a character without a token scores.
const UNKNOWN_PENALTY: f32 = 10.0;

pub struct Unigram {
    pieces: ByteTrie,
    /// Exempt from normalization.
    user_defined: ByteTrie,
    rules: CharsMap,
    unknown_score: f32,
    compose: bool,
    space_prefix: bool,
    collapse_spaces: bool,
}

/// The best way found to reach a position.
#[derive(Clone, Copy)]
struct UnigramStep {
    score: f64,
    from: usize,
    token: Option<i32>,
}

impl Unigram {
    pub fn new(metadata: &Metadata, settings: &VocabSettings, tokens: &VocabTokens) -> Result<Self> {
        let rules = metadata.get("tokenizer.ggml.precompiled_charsmap")?.map(CharsMap::parse).transpose()?;
        let worst = tokens.with(Attributes::NORMAL).map(|(id, _)| tokens.score(id)).fold(f32::MAX, f32::min);
        Ok(Self {
            pieces: ByteTrie::new(
                tokens.with(Attributes::NORMAL | Attributes::USER_DEFINED | Attributes::UNUSED),
            )?,
            user_defined: ByteTrie::new(tokens.with(Attributes::USER_DEFINED))?,
            rules: rules.unwrap_or_default(),
            unknown_score: worst - UNKNOWN_PENALTY,
            compose: settings.compose,
            space_prefix: settings.prefix != Prefix::Never,
            collapse_spaces: settings.collapse_spaces,
        })
    }

    pub fn encode(&self, text: &[u8], session: &mut Session) -> Result<()> {
        let text = if self.compose { unicode::compose(text)? } else { Cow::Borrowed(text) };
        let text = self.mark_words(&self.apply_rules(&text)?)?;
        let steps = self.best_steps(&text, session.tokens)?;
        let ends =
            std::iter::successors(Some(text.len()), |&end| Some(steps[end].from)).take_while(|&end| end > 0);
        let mut backwards = try_collect(ends.map(|end| steps[end].token.or(session.unknown)), TOKENIZING)?;
        backwards.dedup_by(|one, other| one == other && *one == session.unknown);
        backwards.into_iter().rev().try_for_each(|token| session.push(token))
    }

    fn apply_rules(&self, mut text: &[u8]) -> Result<Vec<u8>> {
        let mut normalized = Vec::new();
        while !text.is_empty() {
            let unchanged = |len| (&text[..len], len);
            let exempt = self.user_defined.longest_prefix(text).map(|(_, len)| len);
            let (replacement, len) = (exempt.map(unchanged))
                .or_else(|| self.rules.longest_rule(text))
                .or_else(|| unicode::decode_first(text).map(|(_, len)| unchanged(len)))
                .unwrap_or(("\u{FFFD}".as_bytes(), 1));
            normalized.try_append(replacement, TOKENIZING)?;
            text = &text[len..];
        }
        Ok(normalized)
    }

    fn mark_words(&self, text: &[u8]) -> Result<Vec<u8>> {
        let mut marked = Vec::new();
        let mut prefix_due = self.space_prefix;
        for (index, word) in text.split(|&byte| byte == b' ').enumerate() {
            marked.make_room(2 * SPACE_MARK.len() + word.len(), TOKENIZING)?;
            if index > 0 && !self.collapse_spaces {
                marked.extend_from_slice(SPACE_MARK);
            }
            if !word.is_empty() && (std::mem::take(&mut prefix_due) || self.collapse_spaces) {
                marked.extend_from_slice(SPACE_MARK);
            }
            marked.extend_from_slice(word);
        }
        Ok(marked)
    }

    fn best_steps(&self, text: &[u8], tokens: &VocabTokens) -> Result<Vec<UnigramStep>> {
        let unreached = UnigramStep { score: f64::MIN, from: 0, token: None };
        let mut steps = try_collect(std::iter::repeat_n(unreached, text.len() + 1), TOKENIZING)?;
        steps[0].score = 0.0;
        let mut from = 0;
        for char in unicode::chunks(text) {
            let reached = steps[from].score;
            let mut offer = |token, len: usize, gain: f32| {
                let score = reached + f64::from(gain);
                if score > steps[from + len].score {
                    steps[from + len] = UnigramStep { score, from, token };
                }
            };
            let mut char_is_known = false;
            for (token, len) in self.pieces.prefixes(&text[from..]) {
                let favoured = tokens.attributes(token).contains(Attributes::USER_DEFINED);
                offer(Some(token), len, if favoured { 0.0 } else { tokens.score(token) });
                char_is_known |= len == char.len();
            }
            if !char_is_known {
                offer(None, char.len(), self.unknown_score);
            }
            from += char.len();
        }
        Ok(steps)
    }
}
