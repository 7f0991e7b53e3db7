//! Cuts text at the tokens that are found by name. Where names overlap, the leftmost wins, then the longest.

use std::ops::Range;

use super::tokens::{Attributes, VocabTokens};
use super::trie::ByteTrie;
use super::unicode::{first_char, last_char};
use crate::error::Result;

#[derive(Debug, PartialEq, Eq)]
pub enum Fragment {
    Token(i32),
    /// Never empty.
    Text(Range<usize>),
}

#[derive(Default)]
pub struct Partitioner {
    names: ByteTrie,
    /// The bytes with which a name begins, as a bit set.
    initials: [u64; 4],
}

impl Partitioner {
    pub fn new<'a>(names: impl Iterator<Item = (i32, &'a [u8])>) -> Result<Self> {
        let names = ByteTrie::new(names)?;
        let mut initials = [0; 4];
        for byte in (0..=255).filter(|&byte| names.walk(&[byte]).next().is_some()) {
            initials[usize::from(byte / 64)] |= 1 << (byte % 64);
        }
        Ok(Self { names, initials })
    }

    /// Without `parse_special` the names of control tokens stay text.
    pub fn split(
        &self,
        text: &[u8],
        tokens: &VocabTokens,
        parse_special: bool,
    ) -> impl Iterator<Item = Fragment> {
        let counts = move |(name, token): &(Range<usize>, i32)| {
            let attributes = tokens.attributes(*token);
            let beside = || last_char(&text[..name.start]).into_iter().chain(first_char(&text[name.end..]));
            (parse_special || !attributes.intersects(Attributes::HIDDEN))
                && !(attributes.contains(Attributes::SINGLE_WORD)
                    && beside().any(regex_syntax::is_word_character))
        };
        let found = self.find_names(text).filter(counts).map(|(name, token)| (name, Some(token)));
        let mut done = 0;
        found.chain([(text.len()..text.len(), None)]).flat_map(
            move |(Range { mut start, mut end }, token)| {
                let attributes = token.map(|token| tokens.attributes(token)).unwrap_or_default();
                let space_len =
                    |char: Option<char>| char.filter(|char| char.is_whitespace()).map(char::len_utf8);
                if attributes.contains(Attributes::STRIP_LEFT) {
                    while let Some(len) = space_len(text.get(done..start).and_then(last_char)) {
                        start -= len;
                    }
                }
                if attributes.contains(Attributes::STRIP_RIGHT) {
                    // A name may lie in the white space that the one before it swallowed.
                    end = end.max(done);
                    while let Some(len) = space_len(first_char(&text[end..])) {
                        end += len;
                    }
                }
                let before = std::mem::replace(&mut done, end)..start;
                (!before.is_empty())
                    .then_some(Fragment::Text(before))
                    .into_iter()
                    .chain(token.map(Fragment::Token))
            },
        )
    }

    fn find_names(&self, text: &[u8]) -> impl Iterator<Item = (Range<usize>, i32)> {
        let may_start = |&at: &usize| self.initials[usize::from(text[at] / 64)] >> (text[at] % 64) & 1 == 1;
        let mut from = if self.initials == [0; 4] { text.len() } else { 0 };
        std::iter::from_fn(move || {
            let name_at =
                |at| self.names.longest_prefix(&text[at..]).map(|(token, len)| (at..at + len, token));
            let (name, token) = (from..text.len()).filter(may_start).find_map(name_at)?;
            from = name.end;
            Some((name, token))
        })
    }
}
