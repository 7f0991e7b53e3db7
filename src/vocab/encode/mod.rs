//! The tokenizers proper. Each turns a stretch of text without special tokens into ids.

mod bpe;
mod charsmap;
mod dna;
mod merge;
mod merge_rules;
mod plamo;
mod sentence_piece;
mod unigram;
mod word_piece;

use super::settings::{BpeModel, Kind, Settings};
use super::tokens::Tokens;
use super::trie::Trie;
use super::{bytes, detokenize::Pieces};
use crate::error::Result;
use crate::source::Metadata;
use bpe::Bpe;
use dna::Dna;
use plamo::Plamo;
use sentence_piece::SentencePiece;
use unigram::Unigram;
use word_piece::WordPiece;

#[derive(Default)]
pub enum Encoder {
    #[default]
    None,
    SentencePiece(SentencePiece),
    Bpe(Bpe),
    Dna(Dna, Bpe),
    WordPiece(WordPiece),
    Unigram(Unigram),
    Plamo(Plamo),
    /// RWKV's: always the longest piece.
    Greedy(Trie),
    Test,
}

impl Encoder {
    pub fn new(metadata: &Metadata, settings: &Settings, tokens: &mut Tokens) -> Result<Self> {
        Ok(match settings.kind {
            Kind::None => Self::None,
            Kind::SentencePiece => Self::SentencePiece(SentencePiece::new(settings, tokens)),
            Kind::Bpe => {
                let dna = (settings.bpe_model == BpeModel::HybridDna).then(|| Dna::new(settings, tokens));
                let bpe = Bpe::new(metadata, settings, tokens)?;
                match dna.flatten() {
                    Some(dna) => Self::Dna(dna, bpe),
                    None => Self::Bpe(bpe),
                }
            }
            Kind::WordPiece => Self::WordPiece(WordPiece::new(settings, tokens)),
            Kind::Unigram => Self::Unigram(Unigram::new(metadata, settings, tokens)?),
            Kind::Plamo2 | Kind::Plamo3 => Self::Plamo(Plamo::new(settings, tokens)?),
            Kind::Rwkv => {
                let pieces = Pieces::new(settings, tokens)?;
                Self::Greedy(Trie::new(tokens.iter().rev().map(|(id, _)| (id, pieces.get(id)))))
            }
            Kind::Test => Self::Test,
        })
    }

    /// `is_first` says that nothing comes before this text.
    pub fn encode(&self, text: &[u8], is_first: bool, session: &mut Session) {
        match self {
            Self::None => {}
            Self::SentencePiece(encoder) => encoder.encode(text, session),
            Self::Bpe(bpe) => bpe.encode(text, is_first, session),
            Self::Dna(dna, bpe) => dna.encode(text, bpe, session),
            Self::WordPiece(encoder) => encoder.encode(text, session),
            Self::Unigram(encoder) => encoder.encode(text, session),
            Self::Plamo(encoder) => encoder.encode(text, session),
            Self::Greedy(trie) => encode_greedily(text, trie, session),
            Self::Test => session.output.extend(text.chunks(5).map(|chunk| {
                let hash = chunk.iter().fold(0, |hash, &byte| hash * 31 + usize::from(byte));
                (hash % session.tokens.len()) as i32
            })),
        }
    }

    pub fn newline(&self, tokens: &Tokens, unknown: Option<i32>) -> Option<i32> {
        if let Self::SentencePiece(_) = self {
            return sentence_piece::byte_token(b'\n', tokens);
        }
        let mut session = Session::new(tokens, unknown);
        self.encode(b"\n", false, &mut session);
        session.output.first().copied()
    }
}

fn encode_greedily(mut text: &[u8], trie: &Trie, session: &mut Session) {
    while !text.is_empty() {
        let found = trie.longest_prefix(text);
        session.push(found.map(|(token, _)| token));
        text = &text[found.map_or(1, |(_, len)| len)..];
    }
}

/// The output of one call to tokenize, and the buffers that its stretches of text share.
pub struct Session<'a> {
    pub output: Vec<i32>,
    tokens: &'a Tokens,
    unknown: Option<i32>,
    skipped: usize,
    merger: merge::Merger,
}

impl<'a> Session<'a> {
    pub fn new(tokens: &'a Tokens, unknown: Option<i32>) -> Self {
        Self { output: Vec::new(), tokens, unknown, skipped: 0, merger: merge::Merger::default() }
    }

    /// `None` is text that the vocabulary cannot spell.
    fn push(&mut self, token: Option<i32>) {
        match token.or(self.unknown) {
            Some(token) => self.output.push(token),
            None => self.skipped += 1,
        }
    }

    pub fn finish(self) -> Vec<i32> {
        if self.skipped > 0 {
            log_warn!("left out {} parts of the text that the vocabulary cannot spell", self.skipped);
        }
        self.output
    }
}

fn mark_spaces(text: &[u8]) -> Vec<u8> {
    bytes::replace(text, b" ", bytes::SPACE_MARK)
}
