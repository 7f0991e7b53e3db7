//! The list of tokens: text, score and attributes by id, and id by text.

use std::ffi::CStr;
use std::hash::BuildHasher;
use std::iter::repeat_n;
use std::ops::Range;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::{VOCABULARY, table};
use crate::error::Result;
use crate::metadata::{Array, Metadata, Strings, Value};
use crate::os::grow::{Grow, try_collect};

bitflags::bitflags! {
    /// Numbered as `llama_token_attr`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Attributes: u16 {
        const UNKNOWN = 1 << 0;
        const UNUSED = 1 << 1;
        const NORMAL = 1 << 2;
        const CONTROL = 1 << 3;
        const USER_DEFINED = 1 << 4;
        const BYTE = 1 << 5;
        /// Looked for after the text is normalized.
        const NORMALIZED = 1 << 6;
        /// Swallows the white space before it.
        const STRIP_LEFT = 1 << 7;
        /// Swallows the white space after it.
        const STRIP_RIGHT = 1 << 8;
        /// Not found inside a word.
        const SINGLE_WORD = 1 << 9;
    }
}

impl Attributes {
    /// Read from text, and written to it, only when the caller asks.
    pub const HIDDEN: Self = Self::UNKNOWN.union(Self::CONTROL);
    /// Found in text by name, before the tokenizer sees it.
    pub const NAMED: Self = Self::HIDDEN.union(Self::USER_DEFINED);
    /// How it is found there.
    pub const MATCHING: Self =
        Self::NORMALIZED.union(Self::STRIP_LEFT).union(Self::STRIP_RIGHT).union(Self::SINGLE_WORD);

    fn of_type(token_type: i64) -> Self {
        match token_type {
            1 => Self::NORMAL,
            2 => Self::UNKNOWN,
            3 => Self::CONTROL,
            4 => Self::USER_DEFINED,
            5 => Self::UNUSED,
            6 => Self::BYTE,
            _ => Self::empty(),
        }
    }
}

#[derive(Default)]
pub struct VocabTokens {
    /// Every text, each followed by a NUL for C.
    bytes: Vec<u8>,
    spans: Vec<Range<u32>>,
    /// Empty if the file has none.
    scores: Vec<f32>,
    attributes: Vec<Attributes>,
    by_text: HashTable<i32>,
    hasher: RandomState,
}

impl VocabTokens {
    pub fn read(metadata: &Metadata) -> Result<Self> {
        let mut tokens = Self::new(metadata.require("tokenizer.ggml.tokens")?)?;
        let len = tokens.len();
        let scores = numbers(metadata, "tokenizer.ggml.scores", |score| score as f32)?;
        let types = numbers(metadata, "tokenizer.ggml.token_type", |ty| Attributes::of_type(ty as i64))?;
        for (given, what) in
            [(scores.as_ref().map(Vec::len), "scores"), (types.as_ref().map(Vec::len), "types")]
        {
            let given = given.unwrap_or(len);
            ensure!(given >= len, "the vocabulary has {len} tokens but only {given} token {what}");
        }
        tokens.scores = scores.unwrap_or_default();
        tokens.scores.truncate(len);
        tokens.attributes =
            types.map_or_else(|| try_collect(repeat_n(Attributes::NORMAL, len), VOCABULARY), Ok)?;
        tokens.attributes.truncate(len);
        Ok(tokens)
    }

    /// Without scores or attributes.
    pub fn new(texts: &Strings) -> Result<Self> {
        let len = super::checked_len(texts.len())?;
        ensure!(len > 0, "the vocabulary has no tokens");
        let size: usize = texts.iter().map(|text| text.len() + 1).sum();
        ensure!(size < 1 << 27, "the vocabulary's text is too large ({size} bytes)");

        let mut tokens = Self::default();
        tokens.bytes.make_room(size, VOCABULARY)?;
        tokens.spans.make_room(len, VOCABULARY)?;
        for text in texts.iter() {
            let start = tokens.bytes.len() as u32;
            tokens.bytes.extend_from_slice(text);
            tokens.spans.push(start..tokens.bytes.len() as u32);
            tokens.bytes.push(0);
        }
        tokens.by_text = tokens.index()?;
        Ok(tokens)
    }

    /// Of two tokens with one text, the first is found. None is found by an empty text.
    fn index(&self) -> Result<HashTable<i32>> {
        let mut index = HashTable::new();
        let rehash = |&other: &i32| self.hasher.hash_one(self.text(other));
        table::reserve::<i32>(self.len(), || index.try_reserve(self.len(), rehash))?;
        for (id, text) in self.iter().filter(|(_, text)| !text.is_empty()) {
            index.entry(self.hasher.hash_one(text), |&other| self.text(other) == text, rehash).or_insert(id);
        }
        Ok(index)
    }

    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// The id, if there is such a token.
    pub fn checked(&self, id: i64) -> Option<i32> {
        (0..self.len() as i64).contains(&id).then_some(id as i32)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (i32, &[u8])> {
        (0..self.len() as i32).map(|id| (id, self.text(id)))
    }

    /// The tokens that have any of these attributes.
    pub fn with(&self, attributes: Attributes) -> impl Iterator<Item = (i32, &[u8])> {
        let ids = (0..).zip(&self.attributes).filter(move |(_, own)| own.intersects(attributes));
        ids.map(|(id, _)| (id, self.text(id)))
    }

    #[inline]
    pub fn find(&self, text: impl AsRef<[u8]>) -> Option<i32> {
        let text = text.as_ref();
        self.by_text.find(self.hasher.hash_one(text), |&id| self.text(id) == text).copied()
    }

    /// A quick check that `find` would give this id. It may miss.
    pub fn is_found_as(&self, id: i32, text: &[u8]) -> bool {
        self.by_text.len() == self.len() && self.text(id) == text
    }

    #[inline]
    pub fn text(&self, id: i32) -> &[u8] {
        self.spans.get(id as usize).map_or(&[], |span| &self.bytes[span.start as usize..span.end as usize])
    }

    /// Ends early for a token that has a NUL.
    pub fn c_text(&self, id: i32) -> &CStr {
        let span = self.spans.get(id as usize);
        span.and_then(|span| CStr::from_bytes_until_nul(&self.bytes[span.start as usize..]).ok())
            .unwrap_or(c"")
    }

    pub fn score(&self, id: i32) -> f32 {
        self.scores.get(id as usize).copied().unwrap_or(0.0)
    }

    pub fn attributes(&self, id: i32) -> Attributes {
        self.attributes.get(id as usize).copied().unwrap_or_default()
    }

    pub fn attributes_mut(&mut self, id: i32) -> &mut Attributes {
        &mut self.attributes[id as usize]
    }

    /// Keeps only the first `len` bytes of a token's text. It can then no longer be found by text.
    pub fn truncate_text(&mut self, id: i32, len: usize) {
        if let Ok(entry) = self.by_text.find_entry(self.hasher.hash_one(self.text(id)), |&other| other == id)
        {
            entry.remove();
        }
        let span = &mut self.spans[id as usize];
        span.end = span.end.min(span.start + len as u32);
        self.bytes[span.end as usize] = 0;
    }
}

/// An array of numbers of any width, each converted.
pub fn numbers<T>(metadata: &Metadata, key: &str, convert: impl Fn(f64) -> T) -> Result<Option<Vec<T>>> {
    let converted = match metadata.value(key) {
        None => return Ok(None),
        Some(Value::Array(Array::Ints(ints))) => {
            try_collect(ints.iter().map(|&int| convert(int as f64)), VOCABULARY)
        }
        Some(Value::Array(Array::Bytes(bytes))) => {
            try_collect(bytes.iter().map(|&byte| convert(byte.into())), VOCABULARY)
        }
        Some(Value::Array(Array::Floats(floats))) => {
            try_collect(floats.iter().map(|&float| convert(float.into())), VOCABULARY)
        }
        Some(_) => Err(invalid!("key '{key}' is not an array of numbers")),
    };
    converted.map(Some)
}
