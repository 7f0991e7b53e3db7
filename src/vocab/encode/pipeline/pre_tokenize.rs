//! The steps that cut text into words.

use std::ops::Range;

use regex_syntax::hir::{Class, ClassUnicodeRange, HirKind};
use unicode_script::{Script, UnicodeScript};

use super::category::Category;
use super::normalize::Normalizer;
use super::pattern::TextPattern;
use super::text::{Text, TextPiece};
use crate::error::Result;
use crate::os::grow::Grow;
use crate::vocab::TOKENIZING;
use crate::vocab::split::{self, SplitStage};
use crate::vocab::unicode::Char;

pub enum PreTokenizer {
    /// Applies to each word so far.
    Rewrite(Normalizer),
    Split {
        pattern: TextPattern,
        behavior: Behavior,
        invert: bool,
    },
    /// Isolates the matches of a regular expression for which there is a function.
    Known(SplitStage),
    /// So many characters in each word, and at least one.
    FixedLength(usize),
    /// With the characters that `tokenizers` has a script for.
    Scripts(Vec<ClassUnicodeRange>),
}

/// What becomes of a match.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Behavior {
    Removed,
    Isolated,
    MergedWithPrevious,
    MergedWithNext,
    Contiguous,
}

impl Behavior {
    /// Whether two neighbours stay together, given which of them are matches.
    fn joins(self, left: bool, right: bool) -> bool {
        match self {
            Self::Removed | Self::Isolated => false,
            Self::MergedWithPrevious => !left && right,
            Self::MergedWithNext => left && !right,
            Self::Contiguous => left == right,
        }
    }
}

#[derive(Default)]
pub struct PreTokenizeBuffers {
    text: Text,
    chars: Vec<Char>,
}

type PieceSink<'a> = &'a mut dyn FnMut(TextPiece) -> Result<()>;

pub fn bert() -> Vec<PreTokenizer> {
    vec![PreTokenizer::at_spaces(), PreTokenizer::at_chars(is_punctuation, Behavior::Isolated)]
}

pub fn is_punctuation(char: char) -> bool {
    Category::PUNCTUATION.has(char)
}

/// Each step works on the pieces of the one before, with buffers of its own. The sink gets no empty piece.
pub fn run(
    steps: &[PreTokenizer],
    piece: TextPiece,
    buffers: &mut [PreTokenizeBuffers],
    sink: PieceSink,
) -> Result<()> {
    match (steps, buffers) {
        _ if piece.text.is_empty() => Ok(()),
        ([step, steps @ ..], [own, buffers @ ..]) => {
            step.apply(piece, own, &mut |piece| run(steps, piece, buffers, sink))
        }
        _ => sink(piece),
    }
}

impl PreTokenizer {
    pub fn at(pattern: TextPattern, behavior: Behavior) -> Self {
        Self::Split { pattern, behavior, invert: false }
    }

    pub fn at_chars(set: fn(char) -> bool, behavior: Behavior) -> Self {
        Self::at(TextPattern::Chars(set), behavior)
    }

    pub fn at_spaces() -> Self {
        Self::at_chars(char::is_whitespace, Behavior::Removed)
    }

    pub fn between_scripts() -> Self {
        match regex_syntax::parse(r"\p{Age=9.0}").map(|class| class.into_kind()) {
            Ok(HirKind::Class(Class::Unicode(class))) => Self::Scripts(class.ranges().to_vec()),
            _ => unreachable!("a property is a class"),
        }
    }

    fn apply(&self, piece: TextPiece, buffers: &mut PreTokenizeBuffers, sink: PieceSink) -> Result<()> {
        match self {
            Self::Rewrite(normalizer) => {
                normalizer.apply(piece, &mut buffers.text)?;
                sink(buffers.text.as_piece())
            }
            Self::Split { pattern, behavior, invert } => split_at(pattern, *behavior, *invert, piece, sink),
            Self::Known(stage) => {
                buffers.chars.clear();
                buffers.chars.make_room(piece.len(), TOKENIZING)?;
                buffers.chars.extend(piece.text.chars().map(|char| Char::new(char.into())));
                let mut end = 0;
                split::try_run(&[*stage], &buffers.chars, |word| {
                    let start = end;
                    end += word.iter().map(|char| char.len_utf8()).sum::<usize>();
                    sink(piece.slice(start..end))
                })
            }
            Self::FixedLength(len) => {
                cut(piece, piece.text.char_indices().map(|(at, _)| at).step_by(*len), sink)
            }
            Self::Scripts(listed) => {
                let mut latest = None;
                let scripts =
                    piece.text.char_indices().filter_map(|(at, char)| Some((at, script(char, listed)?)));
                let changes = scripts.filter(|&(_, script)| latest.replace(script) != Some(script));
                cut(piece, changes.map(|(at, _)| at), sink)
            }
        }
    }
}

/// Makes a piece from each start to the next. What lies before the first is dropped.
fn cut(piece: TextPiece, mut starts: impl Iterator<Item = usize>, sink: PieceSink) -> Result<()> {
    let Some(mut start) = starts.next() else { return Ok(()) };
    starts.chain([piece.len()]).try_for_each(|end| sink(piece.slice(std::mem::replace(&mut start, end)..end)))
}

fn split_at(
    pattern: &TextPattern,
    behavior: Behavior,
    invert: bool,
    piece: TextPiece,
    sink: PieceSink,
) -> Result<()> {
    let (mut word_start, mut after_match) = (0, false);
    let mut take = |segment: Range<usize>, is_match: bool| {
        let is_match = is_match != invert;
        if behavior.joins(std::mem::replace(&mut after_match, is_match), is_match) {
            return Ok(());
        }
        let word = word_start..segment.start;
        word_start = if is_match && behavior == Behavior::Removed { segment.end } else { segment.start };
        if word.is_empty() { Ok(()) } else { sink(piece.slice(word)) }
    };
    let mut done = 0;
    pattern.find_all(piece.text, |found| {
        let gap = std::mem::replace(&mut done, found.end)..found.start;
        if !gap.is_empty() {
            take(gap, false)?;
        }
        take(found, true)
    })?;
    if done < piece.len() {
        take(done..piece.len(), false)?;
    }
    sink(piece.slice(word_start..piece.len()))
}

/// `None` for a character that goes with any script. Japanese is one script.
fn script(char: char, listed: &[ClassUnicodeRange]) -> Option<Script> {
    listed.get(listed.partition_point(|range| range.end() < char)).filter(|range| range.start() <= char)?;
    match (char, char.script()) {
        (' ', _) | (_, Script::Unknown) => None,
        ('ー', _) | (_, Script::Hiragana | Script::Katakana) => Some(Script::Han),
        // Unicode has since moved these.
        ('\u{589}' | '\u{61C}', _) => Some(Script::Common),
        ('\u{953}' | '\u{954}', _) => Some(Script::Devanagari),
        (_, script) => Some(script),
    }
}
