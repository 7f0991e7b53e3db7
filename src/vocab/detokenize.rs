//! From tokens to text.

use memchr::memmem::Finder;

use super::bytes::{self, SPACE_MARK};
use super::settings::{Prefix, VocabKind, VocabSettings};
use super::split::names::Habits;
use super::tokens::{Attributes, VocabTokens};
use super::{VOCABULARY, Vocab, unicode};
use crate::error::Result;
use crate::os::grow::{Grow, try_collect};

/// The bytes that each token stands for.
#[derive(Default)]
pub struct Pieces {
    bytes: Vec<u8>,
    /// One more than there are tokens.
    starts: Vec<u32>,
}

impl Pieces {
    pub fn new(settings: &VocabSettings, tokens: &VocabTokens) -> Result<Self> {
        let space_mark = Finder::new(SPACE_MARK);
        let marks_spaces = settings.kind != VocabKind::Bpe || settings.pre.has(Habits::MARKS_SPACES);
        let (mut bytes, mut starts) = (Vec::new(), vec![0]);
        starts.make_room(tokens.len(), VOCABULARY)?;
        // No piece is longer than its token's text, but those for tests.
        bytes.make_room(tokens.iter().map(|(_, text)| text.len()).sum(), VOCABULARY)?;
        for (id, text) in tokens.iter() {
            let is = |attributes| tokens.attributes(id).intersects(attributes);
            match settings.kind {
                VocabKind::Test => bytes.try_append(format!("{id:x}").as_bytes(), VOCABULARY)?,
                VocabKind::Rwkv => bytes::unescape_into(text, &mut bytes),
                VocabKind::Plamo2 | VocabKind::Plamo3 => match bytes::parse_byte_name(text) {
                    Some(byte) if is(Attributes::BYTE) => bytes.push(byte),
                    _ => bytes.extend_from_slice(text),
                },
                VocabKind::WordPiece if is(Attributes::USER_DEFINED) => {
                    bytes::replace_into(text, &space_mark, b" ", &mut bytes)?
                }
                _ if is(Attributes::NAMED) => bytes.extend_from_slice(text),
                _ if is(Attributes::BYTE) => bytes.extend(bytes::parse_byte_name(text)),
                _ if !is(Attributes::NORMAL) => {}
                _ if settings.pre.has(Habits::SPEECH) => bytes.extend_from_slice(text),
                _ if marks_spaces => bytes::replace_into(text, &space_mark, b" ", &mut bytes)?,
                _ => decode_byte_level(text, &mut bytes),
            }
            starts.push(bytes.len() as u32);
        }
        Ok(Self { bytes, starts })
    }

    #[inline]
    pub fn get(&self, token: i32) -> &[u8] {
        match self.starts.get(token as usize..) {
            Some(&[start, end, ..]) => &self.bytes[start as usize..end as usize],
            _ => &[],
        }
    }
}

/// A token with a character that stands for no byte is plain text.
fn decode_byte_level(text: &[u8], output: &mut Vec<u8>) {
    let start = output.len();
    if unicode::code_points(text)
        .try_for_each(|code| bytes::from_byte_level(code).map(|byte| output.push(byte)))
        .is_none()
    {
        output.truncate(start);
        output.extend_from_slice(text);
    }
}

impl Vocab {
    /// The piece less up to `strip` leading spaces. A control token is empty unless `special` is set.
    pub fn render(&self, token: i32, strip: usize, special: bool) -> &[u8] {
        if !special && self.is_hidden(token) {
            return &[];
        }
        let piece = self.piece(token);
        &piece[piece.iter().take(strip).take_while(|&&byte| byte == b' ').count()..]
    }

    /// `remove_special` undoes [`Vocab::tokenize`]'s `add_special`; `special` spells out control tokens.
    pub fn detokenize(&self, tokens: &[i32], remove_special: bool, special: bool) -> Result<Vec<u8>> {
        let mut text =
            try_collect(self.render_all(tokens, remove_special, special).flatten().copied(), "a text")?;
        let len = self.tidy(&mut text);
        text.truncate(len);
        Ok(text)
    }

    /// Detokenizes without allocating. Returns the length of the text, or else the size that `output` needs.
    pub fn detokenize_into(
        &self,
        tokens: &[i32],
        remove_special: bool,
        special: bool,
        output: &mut [u8],
    ) -> Result<usize, usize> {
        let pieces = self.render_all(tokens, remove_special, special);
        let len = pieces.clone().map(<[u8]>::len).sum();
        let text = output.get_mut(..len).ok_or(len)?;
        text.iter_mut().zip(pieces.flatten()).for_each(|(place, &byte)| *place = byte);
        Ok(self.tidy(text))
    }

    fn tidy(&self, text: &mut [u8]) -> usize {
        if self.settings.clean_spaces { clean_spaces(text) } else { text.len() }
    }

    fn render_all(
        &self,
        mut tokens: &[i32],
        remove_special: bool,
        special: bool,
    ) -> impl Iterator<Item = &[u8]> + Clone {
        let mut was_opened = false;
        if remove_special {
            let (opening, closing) = match self.settings.has_pipeline {
                true => (&self.opening[..], &self.closing[..]),
                false => (
                    if self.adds_bos() { self.specials.bos.as_slice() } else { &[] },
                    if self.adds_eos() { self.specials.eos.as_slice() } else { &[] },
                ),
            };
            let rest = tokens.strip_prefix(opening).unwrap_or(tokens);
            (was_opened, tokens) = (rest.len() < tokens.len(), rest.strip_suffix(closing).unwrap_or(rest));
        }
        let is_shown = |&token: &i32| special || !self.is_hidden(token);
        let VocabSettings { prefix, has_pipeline, kind, .. } = self.settings;
        let prefixed = match kind {
            _ if prefix == Prefix::Never => None,
            _ if has_pipeline || kind == VocabKind::Bpe => tokens.iter().position(is_shown),
            // With llama.cpp's own files, its callers expect the space to stay after BOS.
            VocabKind::WordPiece => None,
            _ => (!was_opened).then_some(0),
        };
        let strip = move |index| usize::from(prefixed == Some(index));
        tokens.iter().enumerate().map(move |(index, &token)| self.render(token, strip(index), special))
    }
}

/// Closes up the spaces that a word-splitting tokenizer puts before punctuation. Returns the new length.
fn clean_spaces(text: &mut [u8]) -> usize {
    const PASSES: [&[&str]; 3] =
        [&[" ?", " !", " .", " ,"], &[" ' "], &[" n't", " 's", " 'm", " 're", " 've"]];
    PASSES.iter().fold(text.len(), |len, patterns| {
        let (mut read, mut written) = (0, 0);
        while read < len {
            let found = patterns.iter().find(|pattern| text[read..len].starts_with(pattern.as_bytes()));
            let (kept, consumed) = match found {
                Some(pattern) => (read + 1..read + pattern.trim_end().len(), pattern.len()),
                None => (read..read + 1, 1),
            };
            text.copy_within(kept.clone(), written);
            written += kept.len();
            read += consumed;
        }
        written
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn cleans_spaces_before_punctuation_and_some_contractions() {
        let mut text = b" , a  . it ' s I 'm we 'll".to_vec();
        let len = super::clean_spaces(&mut text);
        assert_eq!(str::from_utf8(&text[..len]), Ok(", a . it's I'm we 'll"));
    }
}
