//! SentencePiece's compiled normalization rules: a Darts-clone double-array trie over the strings to replace,
//! whose values are offsets into a block of C strings.

use std::ffi::CStr;

use crate::error::Result;
use crate::os::grow::try_collect;
use crate::vocab::VOCABULARY;

#[derive(Clone, Copy)]
struct Unit(u32);

impl Unit {
    /// The top bit marks a unit that holds a value, so that no byte matches it.
    fn label(self) -> u32 {
        self.0 & 0x8000_00FF
    }

    fn ends_a_key(self) -> bool {
        self.0 & 1 << 8 != 0
    }

    fn offset(self) -> usize {
        (self.0 as usize >> 10) << if self.0 & 1 << 9 == 0 { 0 } else { 8 }
    }

    fn value(self) -> usize {
        self.0 as usize & 0x7FFF_FFFF
    }
}

#[derive(Default)]
pub struct CharsMap {
    units: Vec<Unit>,
    replacements: Vec<u8>,
}

impl CharsMap {
    pub fn parse(blob: &[u8]) -> Result<Self> {
        let parts = blob
            .split_first_chunk()
            .and_then(|(size, rest)| rest.split_at_checked(u32::from_le_bytes(*size) as usize));
        let (units, replacements) =
            parts.ok_or_else(|| invalid!("the tokenizer's precompiled_charsmap is cut short"))?;
        let units = units.as_chunks().0.iter().map(|&unit| Unit(u32::from_le_bytes(unit)));
        let replacements = try_collect(replacements.iter().copied(), VOCABULARY)?;
        Ok(Self { units: try_collect(units, VOCABULARY)?, replacements })
    }

    /// The replacement for the longest start of the text that has one, and the length of that start.
    #[inline]
    pub fn longest_rule(&self, text: &[u8]) -> Option<(&[u8], usize)> {
        let (leaf, len) = self.leaves(text).last()?;
        Some((self.replacement(leaf)?, len))
    }

    pub fn shortest_rule(&self, text: &[u8]) -> Option<&[u8]> {
        self.replacement(self.leaves(text).next()?.0)
    }

    /// For each start of the text that has a rule, the unit with its value, and its length.
    #[inline]
    fn leaves(&self, text: &[u8]) -> impl Iterator<Item = (usize, usize)> {
        let root = self.units.first().map_or(0, |unit| unit.offset());
        let path = text.iter().take_while(|&&byte| byte != 0).scan(root, |at, &byte| {
            *at ^= usize::from(byte);
            let unit = self.units.get(*at).filter(|unit| unit.label() == u32::from(byte))?;
            *at ^= unit.offset();
            Some(unit.ends_a_key().then_some(*at))
        });
        path.zip(1..).filter_map(|(leaf, len)| Some((leaf?, len)))
    }

    /// A rule that points outside the map has none.
    fn replacement(&self, leaf: usize) -> Option<&[u8]> {
        let replacement = self.replacements.get(self.units.get(leaf)?.value()..)?;
        Some(CStr::from_bytes_until_nul(replacement).ok()?.to_bytes())
    }
}
