//! Byte-pair encoding: text is normalized and split into words, and each word is merged by ranked rules.

use std::borrow::Cow;

use super::merge::WholeWords;
use super::merge_rules::MergeRules;
use super::{Session, mark_spaces};
use crate::error::Result;
use crate::metadata::Metadata;
use crate::os::grow::Grow;
use crate::vocab::TOKENIZING;
use crate::vocab::bytes::{self, BYTE_LEVEL, SPACE_MARK};
use crate::vocab::settings::{BpeModel, Prefix, VocabSettings};
use crate::vocab::split::names::{Habits, NamedSplit};
use crate::vocab::tokens::VocabTokens;
use crate::vocab::unicode::{self, Char};

pub struct Bpe {
    pre: NamedSplit,
    rules: MergeRules,
    whole_words: WholeWords,
    /// Byte-level BPE leaves out a byte that has no token, and its neighbours may then merge.
    has_token: Box<[bool; 256]>,
    prefix: Prefix,
    compose: bool,
    drop_spaces: bool,
    lowercase: bool,
}

impl Bpe {
    pub fn new(metadata: &Metadata, settings: &VocabSettings, tokens: &VocabTokens) -> Result<Self> {
        const KEY: &str = "tokenizer.ggml.merges";
        let rules = match metadata.value(KEY) {
            None if settings.pre.has(Habits::MAY_LACK_MERGES) => MergeRules::default(),
            _ => MergeRules::new(metadata.require(KEY)?, tokens)?,
        };
        Ok(Self {
            pre: settings.pre,
            rules,
            whole_words: WholeWords::new(tokens.len())?,
            has_token: BYTE_LEVEL.map(|char| tokens.find(char.to_string()).is_some()).into(),
            prefix: settings.prefix,
            compose: settings.compose,
            drop_spaces: settings.bpe_model == BpeModel::Whitespace,
            lowercase: settings.lowercase || settings.pre.has(Habits::SPEECH),
        })
    }

    /// Whether byte-level merges lead to this token, which makes it a piece of ordinary text.
    pub fn makes(&self, token: i32) -> bool {
        !self.pre.has(Habits::RAW_TEXT) && self.rules.makes(token)
    }

    pub fn encode(&self, text: &[u8], is_first: bool, session: &mut Session) -> Result<()> {
        let chars = self.normalize(text, is_first)?;
        let mut spelled = Vec::new();
        chars.split(|char| self.drop_spaces && char.is_space()).try_for_each(|stretch| {
            self.pre.split(stretch, |word| {
                session.skipped += self.spell(word, &mut spelled)?;
                self.encode_word(&spelled, session)
            })
        })
    }

    fn normalize(&self, text: &[u8], is_first: bool) -> Result<Vec<Char>> {
        let mut text = if self.compose { unicode::compose(text)? } else { Cow::Borrowed(text) };
        if self.pre.has(Habits::MARKS_SPACES) {
            text = mark_spaces(&text, self.prefix.is_due(&text, is_first))?.into();
        }
        if self.pre.has(Habits::UNESCAPES_BRACKETS) {
            text = bytes::replace(&text, "[\u{200C}".as_bytes(), b"[")?.into();
            text = bytes::replace(&text, "<\u{200C}".as_bytes(), b"<")?.into();
        }
        if self.lowercase {
            // The one character whose lowercase is two.
            text = bytes::replace(&text, "İ".as_bytes(), "i\u{307}".as_bytes())?.into();
        }
        let mut chars = Vec::new();
        chars.make_room(text.len(), TOKENIZING)?;
        chars.extend(unicode::chars(&text));
        if self.lowercase {
            chars.iter_mut().for_each(|char| *char = char.lowercase());
        }
        if self.pre.has(Habits::SPEECH) {
            chars.iter_mut().filter(|char| char.is_space()).for_each(|char| *char = Char::new(' '.into()));
            chars.dedup_by(|one, other| one.is_space() && other.is_space());
        }
        Ok(chars)
    }

    /// Writes a word as the vocabulary would. Returns how many bytes it left out.
    fn spell(&self, word: &[Char], spelled: &mut Vec<u8>) -> Result<usize> {
        spelled.clear();
        // Each byte is spelled with two at most.
        let len: usize = word.iter().map(|char| if char.code < 0x80 { 2 } else { 8 }).sum();
        spelled.make_room(SPACE_MARK.len() + len, TOKENIZING)?;
        if self.pre.has(Habits::MARKS_WORDS) && !word[0].is_any("▁\n") {
            spelled.extend_from_slice(SPACE_MARK);
        }
        let (byte_level, mut left_out) = (!self.pre.has(Habits::RAW_TEXT), 0);
        for char in word {
            match char.ascii() {
                Some(byte) if byte.is_ascii_graphic() && self.has_token[usize::from(byte)] => {
                    spelled.push(byte)
                }
                _ if byte_level => {
                    unicode::utf8(char.code).map(usize::from).for_each(|byte| match self.has_token[byte] {
                        true => spelled.extend(unicode::utf8(BYTE_LEVEL[byte].into())),
                        false => left_out += 1,
                    })
                }
                _ => spelled.extend(unicode::utf8(char.code)),
            }
        }
        Ok(left_out)
    }

    fn encode_word(&self, word: &[u8], session: &mut Session) -> Result<()> {
        let tokens = session.tokens;
        let whole = tokens.find(word).filter(|&token| session.allows(token));
        if let Some(token) = whole.filter(|&token| self.stays_whole(token, word)) {
            return session.push(Some(token));
        }
        let mut merger = std::mem::take(&mut session.merger);
        merger.run(word, |joined, left_len| {
            self.rules.find(joined, left_len, tokens).filter(|merge| session.allows(merge.id))
        })?;
        for (text, id) in merger.symbols(word) {
            match id.map_or_else(|| tokens.find(text), |id| tokens.checked(id.into())) {
                Some(token) => {
                    if whole == Some(token) {
                        self.whole_words.insert(token);
                    }
                    session.push(Some(token))?;
                }
                None => self.encode_stray(text, session)?,
            }
        }
        session.merger = merger;
        Ok(())
    }

    fn stays_whole(&self, token: i32, word: &[u8]) -> bool {
        self.pre.has(Habits::WHOLE_WORDS)
            || self.whole_words.contains(token)
            || self.pre.has(Habits::WHOLE_NEWLINES) && word.iter().all(|&byte| byte == b'\n')
    }

    /// Spells a symbol that is no token by its bytes, leaving out those that have no token either.
    fn encode_stray(&self, text: &[u8], session: &mut Session) -> Result<()> {
        if self.pre.has(Habits::SPEECH) {
            return session.push(None);
        }
        let tokens = session.tokens;
        if !self.pre.has(Habits::RAW_TEXT) {
            return session.extend(unicode::chunks(text).filter_map(|char| tokens.find(char)));
        }
        for &byte in text {
            match tokens.find(bytes::byte_name(byte)) {
                Some(token) => session.push(Some(token))?,
                None => session.skipped += 1,
            }
        }
        Ok(())
    }
}
