//! BERT's WordPiece: always the longest piece. If those do not cover a word, all of it is unknown.

use crate::error::Result;
use crate::vocab::bytes::SPACE_MARK;
use crate::vocab::encode::Session;
use crate::vocab::tokens::{Attributes, VocabTokens};
use crate::vocab::trie::ByteTrie;

pub const USUAL_MAX_CHARS: usize = 100;

pub struct WordPieceOptions {
    pub unknown: String,
    /// Begins each piece inside a word.
    pub prefix: String,
    /// A longer word is unknown.
    pub max_chars: usize,
}

pub struct WordPiece {
    starts: ByteTrie,
    continuations: ByteTrie,
    /// In place of the vocabulary's.
    unknown: Option<i32>,
    max_chars: usize,
}

impl WordPiece {
    pub fn new(options: &WordPieceOptions, vocabulary: &VocabTokens) -> Result<Self> {
        Ok(Self {
            starts: ByteTrie::new(vocabulary.iter())?,
            continuations: ByteTrie::new(after(options.prefix.as_bytes(), vocabulary))?,
            unknown: vocabulary.find(&options.unknown),
            max_chars: options.max_chars,
        })
    }

    /// In GGUF a piece that begins a word has a space mark, and one inside a word has none.
    pub fn with_marked_starts(tokens: &VocabTokens) -> Result<Self> {
        let is_inner = |&(id, text): &(i32, &[u8])| {
            !text.starts_with(SPACE_MARK) && !tokens.attributes(id).intersects(Attributes::HIDDEN)
        };
        Ok(Self {
            starts: ByteTrie::new(after(SPACE_MARK, tokens))?,
            continuations: ByteTrie::new(tokens.iter().filter(is_inner))?,
            unknown: None,
            max_chars: USUAL_MAX_CHARS,
        })
    }

    pub fn encode(&self, word: &str, session: &mut Session) -> Result<()> {
        if word.len() > self.max_chars && word.chars().nth(self.max_chars).is_some() {
            return session.push(self.unknown);
        }
        let before = session.output.len();
        let (mut pieces, mut rest) = (&self.starts, word.as_bytes());
        while !rest.is_empty() {
            let Some((token, len)) = pieces.prefixes(rest).filter(|&(token, _)| session.allows(token)).last()
            else {
                session.output.truncate(before);
                return session.push(self.unknown);
            };
            session.push(Some(token))?;
            (pieces, rest) = (&self.continuations, &rest[len..]);
        }
        Ok(())
    }
}

/// The tokens that have this prefix, without it.
fn after<'a>(prefix: &[u8], tokens: &'a VocabTokens) -> impl Iterator<Item = (i32, &'a [u8])> {
    tokens.iter().filter_map(move |(id, text)| Some((id, text.strip_prefix(prefix)?)))
}
