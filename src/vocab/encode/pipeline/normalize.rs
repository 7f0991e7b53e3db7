//! The steps that rewrite text.

use std::ops::RangeInclusive;

use unicode_normalization_alignments::char::is_combining_mark;
use unicode_segmentation::UnicodeSegmentation;

use super::category::Category;
use super::pattern::TextPattern;
use super::text::{Text, TextPiece};
use crate::error::Result;
use crate::vocab::bytes::BYTE_LEVEL;
use crate::vocab::encode::charsmap::CharsMap;
use crate::vocab::unicode::NormalForm;

/// The ideographs that BERT makes words of. Hugging Face's list has a gap before U+2B920.
const IDEOGRAPHS: &[RangeInclusive<char>] = &[
    '\u{3400}'..='\u{4DBF}',
    '\u{4E00}'..='\u{9FFF}',
    '\u{F900}'..='\u{FAFF}',
    '\u{20000}'..='\u{2A6DF}',
    '\u{2A700}'..='\u{2B81F}',
    '\u{2B920}'..='\u{2CEAF}',
    '\u{2F800}'..='\u{2FA1F}',
];

pub enum Normalizer {
    Form(NormalForm),
    Lowercase,
    DropMarks,
    DropNonspacingMarks,
    /// Drops control characters, and makes all white space blank.
    CleanAsBert,
    /// The same, by the lists of SentencePiece's rules for machine translation.
    CleanAsNmt,
    SpaceIdeographs,
    /// A visible character for each byte.
    ByteLevel,
    Trim {
        start: bool,
        end: bool,
    },
    Prepend(String),
    /// Prepends the mark unless it is there.
    BeginWith {
        mark: char,
        only_first: bool,
    },
    Replace(TextPattern, String),
    Rules(CharsMap),
}

pub fn bert(clean: bool, space_ideographs: bool, strip_accents: bool, lowercase: bool) -> Vec<Normalizer> {
    let steps = [
        (clean, Normalizer::CleanAsBert),
        (space_ideographs, Normalizer::SpaceIdeographs),
        (strip_accents, Normalizer::Form(NormalForm::D)),
        (strip_accents, Normalizer::DropNonspacingMarks),
        (lowercase, Normalizer::Lowercase),
    ];
    steps.into_iter().filter_map(|(wanted, step)| wanted.then_some(step)).collect()
}

pub fn run<'a>(
    steps: &[Normalizer],
    piece: TextPiece<'a>,
    buffers: &'a mut [Text; 2],
) -> Result<TextPiece<'a>> {
    let Some((first, rest)) = steps.split_first() else { return Ok(piece) };
    let [latest, spare] = buffers;
    first.apply(piece, latest)?;
    for step in rest {
        step.apply(latest.as_piece(), spare)?;
        std::mem::swap(latest, spare);
    }
    Ok(latest.as_piece())
}

impl Normalizer {
    /// Overwrites the output. An empty text stays empty.
    pub fn apply(&self, piece: TextPiece, output: &mut Text) -> Result<()> {
        const DROP: Option<Option<char>> = Some(None);
        const BLANK: Option<Option<char>> = Some(Some(' '));
        output.clear();
        let TextPiece { text, head } = piece;
        match self {
            _ if text.is_empty() => Ok(()),
            Self::Form(form) => normalize(*form, piece, output),
            Self::Lowercase => output
                .append_changed(piece, |char| Category::HAS_LOWERCASE.has(char).then(|| char.to_lowercase())),
            Self::DropMarks => output.append_changed(piece, |char| DROP.filter(|_| is_combining_mark(char))),
            Self::DropNonspacingMarks => {
                output.append_changed(piece, |char| DROP.filter(|_| Category::NONSPACING_MARK.has(char)))
            }
            Self::CleanAsBert => output.append_changed(piece, |char| match char {
                ' '..='~' => None,
                '\t' | '\n' | '\r' => BLANK,
                _ if char == char::REPLACEMENT_CHARACTER || Category::CONTROL.has(char) => DROP,
                _ => BLANK.filter(|_| char.is_whitespace()),
            }),
            Self::CleanAsNmt => output.append_changed(piece, |char| match u32::from(char) {
                0x1..=0x8 | 0xB | 0xE..=0x1F | 0x7F | 0x8F | 0x9F => DROP,
                0x9..=0xD | 0x1680 | 0x200B..=0x200F | 0x2028 | 0x2029 | 0x2581 | 0xFEFF | 0xFFFD => BLANK,
                _ => None,
            }),
            Self::SpaceIdeographs => output.append_changed(piece, |char| {
                let is_ideograph =
                    char >= *IDEOGRAPHS[0].start() && IDEOGRAPHS.iter().any(|range| range.contains(&char));
                is_ideograph.then_some([' ', char, ' '])
            }),
            Self::ByteLevel => output.append_changed(piece, |char| {
                let mut bytes = [0; 4];
                let len = char.encode_utf8(&mut bytes).len();
                let spelled = bytes.into_iter().take(len).map(|byte| BYTE_LEVEL[usize::from(byte)]);
                (!char.is_ascii_graphic()).then_some(spelled)
            }),
            Self::Trim { start, end } => {
                let kept = if *end { text.trim_end() } else { text };
                let from = if *start { kept.len() - kept.trim_start().len() } else { 0 };
                output.append(piece.slice(from..kept.len()))
            }
            Self::Prepend(prefix) => output.push(prefix, head > 0).and_then(|()| output.append(piece)),
            Self::BeginWith { mark, only_first } => {
                if !text.starts_with(*mark) && (head > 0 || !only_first) {
                    output.push_char(*mark, head > 0)?;
                }
                output.append(piece)
            }
            Self::Replace(pattern, content) => {
                let mut done = 0;
                pattern.find_all(text, |found| {
                    output.append(piece.slice(std::mem::replace(&mut done, found.end)..found.start))?;
                    // A replacement descends from the last character of its match.
                    output.push(content, head > 0 && found.end <= head)
                })?;
                output.append(piece.slice(done..text.len()))
            }
            Self::Rules(rules) => apply_rules(rules, piece, output),
        }
    }
}

fn normalize(form: NormalForm, piece: TextPiece, output: &mut Text) -> Result<()> {
    let mut done = 0;
    for stretch in form.unsettled(piece.text) {
        output.append(piece.slice(std::mem::replace(&mut done, stretch.end)..stretch.start))?;
        let TextPiece { text, head } = piece.slice(stretch);
        let (mut head_left, mut in_head) = (text[..head].chars().count() as isize, false);
        form.apply(text, |char, growth| {
            // A character that adds to the text goes with the one before it.
            if growth <= 0 {
                in_head = head_left > 0;
                head_left -= 1 - growth;
            }
            output.push_char(char, in_head)
        })?;
    }
    output.append(piece.slice(done..piece.len()))
}

/// Unlike SentencePiece, `tokenizers` replaces a whole short grapheme by the first rule that begins it.
fn apply_rules(rules: &CharsMap, piece: TextPiece, output: &mut Text) -> Result<()> {
    const SHORT: usize = 5;
    let replacement = |text: &str| str::from_utf8(rules.shortest_rule(text.as_bytes())?).ok();
    // It also takes what follows a deleted beginning for the beginning.
    let mut push =
        |text, at| output.push(text, at < piece.head || piece.head > 0 && output.as_piece().text.is_empty());
    for (start, grapheme) in piece.text.grapheme_indices(true) {
        if let Some(whole) = Some(grapheme).filter(|_| grapheme.len() <= SHORT).and_then(replacement) {
            push(whole, start)?;
            continue;
        }
        for (at, char) in grapheme.match_indices(|_| true) {
            push(replacement(char).unwrap_or(char), start + at)?;
        }
    }
    Ok(())
}
