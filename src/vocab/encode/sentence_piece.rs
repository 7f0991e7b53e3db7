//! SentencePiece's BPE: any two neighbours that spell a token merge, the highest score first.

use super::merge::{Merge, Neighbours};
use super::{Session, mark_spaces};
use crate::error::Result;
use crate::vocab::bytes;
use crate::vocab::settings::{Prefix, VocabSettings};
use crate::vocab::tokens::VocabTokens;
use crate::vocab::unicode;

pub struct SentencePiece {
    prefix: Prefix,
    byte_tokens: Vec<Option<i32>>,
    /// No merge crosses any others, so the text falls into short stretches that merge on their own.
    neighbours: Neighbours,
}

impl SentencePiece {
    pub fn new(settings: &VocabSettings, tokens: &VocabTokens) -> Self {
        let byte_tokens = (0..=255).map(|byte| byte_token(byte, tokens)).collect();
        let mut neighbours = Neighbours::default();
        for pair in tokens.iter().flat_map(|(_, text)| text.windows(2)) {
            neighbours.insert(&pair[..1], &pair[1..]);
        }
        Self { prefix: settings.prefix, byte_tokens, neighbours }
    }

    pub fn encode(&self, text: &[u8], is_first: bool, session: &mut Session) -> Result<()> {
        let text = mark_spaces(text, self.prefix.is_due(text, is_first))?;
        let (mut start, mut end) = (0, 0);
        for char in unicode::chunks(&text) {
            end += char.len();
            if !self.neighbours.contains(char, &text[end..]) {
                self.encode_stretch(&text[start..end], session)?;
                start = end;
            }
        }
        Ok(())
    }

    fn encode_stretch(&self, text: &[u8], session: &mut Session) -> Result<()> {
        let tokens = session.tokens;
        let mut merger = std::mem::take(&mut session.merger);
        merger.run(text, |joined, _| {
            let id = tokens.find(joined).filter(|&id| session.allows(id))?;
            Some(Merge { cost: cost(tokens.score(id)), id })
        })?;
        for (text, id) in merger.symbols(text) {
            let as_bytes = text.iter().map(|&byte| self.byte_tokens[usize::from(byte)]);
            match id.or_else(|| tokens.find(text)) {
                None if as_bytes.clone().all(|token| token.is_some()) => {
                    session.extend(as_bytes.flatten())?
                }
                token => session.push(token)?,
            }
        }
        session.merger = merger;
        Ok(())
    }
}

pub fn byte_token(byte: u8, tokens: &VocabTokens) -> Option<i32> {
    tokens.find(bytes::byte_name(byte)).or_else(|| tokens.find([byte]))
}

/// An integer that falls as the score rises.
fn cost(score: f32) -> u32 {
    // Adding zero makes the two zeros one.
    let bits = (score + 0.0).to_bits();
    if bits >> 31 == 1 { bits } else { !bits & u32::MAX >> 1 }
}

#[cfg(test)]
mod tests {
    use super::cost;

    #[test]
    fn cost_orders_scores_backwards() {
        assert!(
            [f32::INFINITY, 2.0, 1e-9, 0.0, -1e-9, -2.0, f32::NEG_INFINITY]
                .map(cost)
                .is_sorted_by(|a, b| a < b)
        );
        assert_eq!(cost(0.0), cost(-0.0));
    }
}
