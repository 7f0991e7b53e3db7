//! BPE as `tokenizers` does it: each character becomes ids first, and the rules join ids.

use std::borrow::Cow;

use crate::error::Result;
use crate::os::grow::Grow;
use crate::vocab::encode::Session;
use crate::vocab::encode::merge::{Merge, Neighbours, WholeWords};
use crate::vocab::tokens::VocabTokens;
use crate::vocab::{TOKENIZING, VocabMap, bytes, table_for};

pub struct BpeOptions {
    pub unknown: Option<String>,
    /// A run of unknown characters is one token.
    pub fuse_unknown: bool,
    pub byte_fallback: bool,
    /// A word that is a token is taken whole.
    pub ignore_merges: bool,
    /// Begins each piece inside a word.
    pub prefix: String,
    /// Ends the last piece of a word.
    pub suffix: String,
}

pub struct PipelineBpe {
    options: BpeOptions,
    vocabulary: VocabTokens,
    unknown: Option<i32>,
    byte_tokens: Vec<Option<i32>>,
    rules: VocabMap<[i32; 2], Merge>,
    neighbours: Neighbours,
    whole_words: WholeWords,
}

impl PipelineBpe {
    /// Each merge is a left, a right and a joined token. Of two for one pair, the later counts.
    pub fn new(options: BpeOptions, vocabulary: VocabTokens, merges: &[[i32; 3]]) -> Result<Self> {
        let (mut rules, mut neighbours) = (table_for(merges.len())?, Neighbours::default());
        for (&[left, right, id], cost) in merges.iter().zip(0..) {
            rules.insert([left, right], Merge { cost, id });
            neighbours.insert(vocabulary.text(left), vocabulary.text(right));
        }
        let byte_token = |byte| vocabulary.find(bytes::byte_name(byte)).filter(|_| options.byte_fallback);
        Ok(Self {
            unknown: options.unknown.as_ref().and_then(|name| vocabulary.find(name)),
            byte_tokens: (0..=255).map(byte_token).collect(),
            whole_words: WholeWords::new(vocabulary.len())?,
            options,
            vocabulary,
            rules,
            neighbours,
        })
    }

    pub fn encode(&self, word: &str, symbols: &mut Vec<i32>, session: &mut Session) -> Result<()> {
        let whole = self.vocabulary.find(word).filter(|&token| session.allows(token));
        if whole.is_some_and(|token| self.options.ignore_merges || self.whole_words.contains(token)) {
            return session.push(whole);
        }
        self.spell(word, symbols, session)?;
        let (before, mut merger) = (session.output.len(), std::mem::take(&mut session.merger));
        // A word may be a whole text, but falls into short stretches between which no rule applies.
        let may_join = |&left: &i32, &right: &i32| {
            !self.options.prefix.is_empty()
                || self.neighbours.contains(self.vocabulary.text(left), self.vocabulary.text(right))
        };
        for stretch in symbols.chunk_by(may_join) {
            merger.run_on_ids(stretch, |pair| {
                self.rules.get(&pair).copied().filter(|merge| session.allows(merge.id))
            })?;
            session.extend(merger.ids())?;
        }
        session.merger = merger;
        if let Some(token) = whole.filter(|&token| session.output[before..] == [token]) {
            self.whole_words.insert(token);
        }
        Ok(())
    }

    /// Overwrites `symbols` with the ids of the word's characters.
    fn spell(&self, word: &str, symbols: &mut Vec<i32>, session: &mut Session) -> Result<()> {
        let BpeOptions { prefix, suffix, fuse_unknown, .. } = &self.options;
        symbols.clear();
        // It waits for the next known character, and so bytes overtake it.
        let mut unknown = None;
        for (at, char) in word.match_indices(|_| true) {
            let prefix = if at > 0 { prefix.as_str() } else { "" };
            let suffix = if at + char.len() == word.len() { suffix.as_str() } else { "" };
            let text = match (prefix, suffix) {
                ("", "") => Cow::Borrowed(char),
                _ => Cow::Owned([prefix, char, suffix].concat()),
            };
            let as_bytes = text.bytes().map(|byte| self.byte_tokens[usize::from(byte)]);
            if let Some(token) = self.vocabulary.find(&*text) {
                symbols.try_extend(unknown.take().into_iter().chain([token]), TOKENIZING)?;
            } else if as_bytes.clone().all(|token| token.is_some()) {
                symbols.try_extend(as_bytes.flatten(), TOKENIZING)?;
            } else {
                let earlier = std::mem::replace(&mut unknown, self.unknown);
                symbols.try_extend(earlier.filter(|_| !fuse_unknown), TOKENIZING)?;
                session.skipped += usize::from(unknown.is_none());
            }
        }
        symbols.try_extend(unknown, TOKENIZING)
    }
}
