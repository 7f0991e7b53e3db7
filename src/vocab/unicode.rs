//! Characters, their classes and their normal forms, in text that need not be UTF-8.

use std::borrow::Cow;
use std::ops::{Range, RangeInclusive};

use unicode_normalization_alignments::{self as normalization, IsNormalized, UnicodeNormalization};
use unicode_properties::{GeneralCategory, UnicodeGeneralCategory};

use super::TOKENIZING;
use crate::error::Result;
use crate::os::grow::{Grow, ensure_room};
use crate::os::once::Once;

/// Unicode's major categories, with all of White_Space moved into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CharClass {
    Letter,
    Mark,
    Number,
    Punctuation,
    Symbol,
    Space,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Case {
    /// Title case too.
    Upper,
    Lower,
    None,
}

/// A code point and its category. Unlike a `char` it may be a surrogate, which llama.cpp lets through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Char {
    pub code: u32,
    pub class: CharClass,
    pub case: Case,
}

const REPLACEMENT: u32 = 0xFFFD;

impl Char {
    #[inline]
    pub fn new(code: u32) -> Self {
        static ASCII: Once<[Char; 128]> = Once::new();
        let ascii = ASCII.get_or_init(|| std::array::from_fn(|code| Char::look_up(code as u32)));
        ascii.get(code as usize).copied().unwrap_or_else(|| Self::look_up(code))
    }

    fn look_up(code: u32) -> Self {
        use GeneralCategory::*;
        let scalar = char::from_u32(code);
        let category = scalar.map_or(Surrogate, |scalar| scalar.general_category());
        let case = match category {
            UppercaseLetter | TitlecaseLetter => Case::Upper,
            LowercaseLetter => Case::Lower,
            _ => Case::None,
        };
        let class = match category {
            UppercaseLetter | TitlecaseLetter | LowercaseLetter | ModifierLetter | OtherLetter => {
                CharClass::Letter
            }
            NonspacingMark | SpacingMark | EnclosingMark => CharClass::Mark,
            DecimalNumber | LetterNumber | OtherNumber => CharClass::Number,
            ConnectorPunctuation | DashPunctuation | OpenPunctuation | ClosePunctuation
            | InitialPunctuation | FinalPunctuation | OtherPunctuation => CharClass::Punctuation,
            MathSymbol | CurrencySymbol | ModifierSymbol | OtherSymbol => CharClass::Symbol,
            _ if scalar.is_some_and(char::is_whitespace) => CharClass::Space,
            _ => CharClass::Other,
        };
        Self { code, class, case }
    }

    pub fn len_utf8(self) -> usize {
        char::from_u32(self.code).map_or(3, char::len_utf8)
    }

    pub fn is(self, other: char) -> bool {
        self.code == u32::from(other)
    }

    pub fn is_any(self, set: &str) -> bool {
        set.chars().any(|other| self.is(other))
    }

    pub fn is_in(self, ranges: &[RangeInclusive<u32>]) -> bool {
        ranges.iter().any(|range| range.contains(&self.code))
    }

    pub fn ascii(self) -> Option<u8> {
        (self.code < 0x80).then_some(self.code as u8)
    }

    pub fn is_letter(self) -> bool {
        self.class == CharClass::Letter
    }

    pub fn is_number(self) -> bool {
        self.class == CharClass::Number
    }

    /// `\d`
    pub fn is_decimal(self) -> bool {
        let is_decimal = |scalar: char| scalar.general_category() == GeneralCategory::DecimalNumber;
        self.is_number() && char::from_u32(self.code).is_some_and(is_decimal)
    }

    /// Oniguruma's `\w`, which lacks the joiners and has Latin-1's other numbers.
    pub fn is_in_word(self) -> bool {
        char::from_u32(self.code).is_some_and(regex_syntax::is_word_character)
            && !self.is_any("\u{200C}\u{200D}")
            || self.is_any("²³¹¼½¾")
    }

    pub fn is_space(self) -> bool {
        self.class == CharClass::Space
    }

    /// The first character of the lowercase, which is all of it but for `İ`.
    pub fn lowercase(self) -> Self {
        let lower = char::from_u32(self.code).and_then(|scalar| scalar.to_lowercase().next());
        lower.filter(|&lower| !self.is(lower)).map_or(self, |lower| Self::new(lower.into()))
    }
}

pub fn first_char(text: &[u8]) -> Option<char> {
    char::from_u32(decode_first(text)?.0)
}

pub fn last_char(text: &[u8]) -> Option<char> {
    (1..=text.len().min(4))
        .find_map(|len| str::from_utf8(&text[text.len() - len..]).ok()?.chars().next_back())
}

/// The first code point and its length, if the text begins with a well-formed one.
#[inline]
pub fn decode_first(text: &[u8]) -> Option<(u32, usize)> {
    let (len, least) = match *text.first()? {
        ascii @ ..0x80 => return Some((ascii.into(), 1)),
        0xC0..0xE0 => (2, 0x80),
        0xE0..0xF0 => (3, 0x800),
        0xF0..0xF8 => (4, 0x1_0000),
        _ => return None,
    };
    let code = text.get(1..len)?.iter().try_fold(u32::from(text[0] & (0x7F >> len)), |code, &byte| {
        (byte & 0xC0 == 0x80).then_some(code << 6 | u32::from(byte & 0x3F))
    })?;
    (least..=0x10_FFFF).contains(&code).then_some((code, len))
}

/// Each byte that begins no well-formed character gives one U+FFFD.
pub fn code_points(mut text: &[u8]) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let (code, len) = decode_first(text).unwrap_or((REPLACEMENT, 1));
        text = text.get(len..)?;
        Some(code)
    })
}

pub fn chars(text: &[u8]) -> impl Iterator<Item = Char> {
    code_points(text).map(Char::new)
}

#[inline]
pub fn utf8(code: u32) -> impl Iterator<Item = u8> {
    let (tail, lead) = match code {
        ..0x80 => (0, 0),
        0x80..0x800 => (1, 0xC0),
        0x800..0x1_0000 => (2, 0xE0),
        _ => (3, 0xF0),
    };
    (0..tail + 1).map(move |index| match (index, (code >> (6 * (tail - index))) as u8) {
        (0, bits) => lead | bits,
        (_, bits) => 0x80 | bits & 0x3F,
    })
}

/// Cuts text by what each first byte claims, whatever follows it. SentencePiece treats bad UTF-8 so.
pub fn chunks(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let len = match text.first()? {
            ..0xC0 => 1,
            0xC0..0xE0 => 2,
            0xE0..0xF0 => 3,
            _ => 4,
        };
        text.split_off(..len.min(text.len()))
    })
}

/// With U+FFFD for each surrogate, and for each byte that begins no character.
pub fn lossy(text: &[u8]) -> Result<Cow<'_, str>> {
    if let Ok(text) = str::from_utf8(text) {
        return Ok(text.into());
    }
    let scalars = code_points(text).map(|code| char::from_u32(code).map_or(REPLACEMENT, u32::from));
    let mut bytes = Vec::new();
    bytes.try_extend(scalars.flat_map(utf8), TOKENIZING)?;
    Ok(String::from_utf8(bytes).expect("scalar values were encoded").into())
}

/// A normalization form.
#[derive(Clone, Copy)]
pub enum NormalForm {
    C,
    D,
    Kc,
    Kd,
}

impl NormalForm {
    /// The stretches that may change, each on its own. ASCII never does, but marks may join it.
    pub fn unsettled(self, text: &str) -> impl Iterator<Item = Range<usize>> {
        let mut end = 0;
        let stretches = std::iter::from_fn(move || {
            let first = end + text.as_bytes()[end..].iter().position(|byte| !byte.is_ascii())?;
            end = first + text.as_bytes()[first..].iter().take_while(|byte| !byte.is_ascii()).count();
            Some(first.saturating_sub(1)..end)
        });
        stretches.filter(move |stretch| {
            let chars = text[stretch.clone()].chars();
            IsNormalized::Yes
                != match self {
                    Self::C => normalization::is_nfc_quick(chars),
                    Self::D => normalization::is_nfd_quick(chars),
                    Self::Kc => normalization::is_nfkc_quick(chars),
                    Self::Kd => normalization::is_nfkd_quick(chars),
                }
        })
    }

    /// The sink gets each character, and by how many characters the text grows with it.
    pub fn apply(self, text: &str, mut sink: impl FnMut(char, isize) -> Result<()>) -> Result<()> {
        // The normalizer holds a whole run of marks several times over, as it sorts and composes them.
        ensure_room(text.len() * 64, TOKENIZING)?;
        let emit = |(char, growth)| sink(char, growth);
        match self {
            Self::C => text.nfc().try_for_each(emit),
            Self::D => text.nfd().try_for_each(emit),
            Self::Kc => text.nfkc().try_for_each(emit),
            Self::Kd => text.nfkd().try_for_each(emit),
        }
    }
}

/// Normalization form C. Bytes that are not UTF-8 stay, and nothing composes across them.
pub fn compose(text: &[u8]) -> Result<Cow<'_, [u8]>> {
    if text.is_ascii() {
        return Ok(text.into());
    }
    let mut composed = Vec::new();
    composed.make_room(text.len(), TOKENIZING)?;
    for chunk in text.utf8_chunks() {
        let (valid, mut done) = (chunk.valid(), 0);
        for stretch in NormalForm::C.unsettled(valid) {
            let settled = std::mem::replace(&mut done, stretch.end)..stretch.start;
            composed.try_append(&valid.as_bytes()[settled], TOKENIZING)?;
            NormalForm::C
                .apply(&valid[stretch], |char, _| composed.try_extend(utf8(char.into()), TOKENIZING))?;
        }
        composed.try_append(&valid.as_bytes()[done..], TOKENIZING)?;
        composed.try_append(chunk.invalid(), TOKENIZING)?;
    }
    Ok(composed.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_code_point_survives_utf8() {
        for code in 0..=0x10_FFFF {
            let bytes: Vec<u8> = utf8(code).collect();
            assert_eq!(decode_first(&bytes), Some((code, bytes.len())));
        }
    }

    #[test]
    fn bad_bytes_are_replaced_one_by_one() {
        let codes: Vec<u32> = code_points(b"\xC0\x80a\xE2\x96\xF4\x90\x80\x80").collect();
        assert_eq!(codes, [vec![REPLACEMENT; 2], vec![0x61], vec![REPLACEMENT; 6]].concat());
    }

    #[test]
    fn classes_are_those_of_unicode_16() {
        assert_eq!(Char::new(0x10D50).case, Case::Upper);
        assert_eq!(Char::new(0x10D50).lowercase().code, 0x10D70);
        assert_eq!(Char::new(0x10940).class, CharClass::Other);
    }

    #[test]
    fn composes_around_surrogates() {
        assert_eq!(*compose(b"e\xCC\x81\xED\xA0\x80e").unwrap(), *b"\xC3\xA9\xED\xA0\x80e");
    }
}
