//! What a normalizer replaces, or a pre-tokenizer splits at.

use std::ops::Range;

use fancy_regex::RegexBuilder;
use memchr::memmem::Finder;

use super::Description;
use crate::error::Result;
use crate::os::grow::ensure_room;
use crate::vocab::{TOKENIZING, VOCABULARY};

/// How nearly all pre-tokenizers end. Without it, most need no backtracking.
const THEN_SPACES: &str = r"|\s+(?!\S)|\s+";
/// Compiling recurses, and must fit a small stack.
const MAX_NESTING: usize = 12;
const MAX_AUTOMATON_BYTES: usize = 8 << 20;
/// What the engine may take for each byte that it backtracks over, and for how many bytes at most.
const BACKTRACKING: (usize, usize) = (96, 1 << 20);

pub enum TextPattern {
    /// Each character of a set.
    Chars(fn(char) -> bool),
    /// Not empty.
    Literal(Box<Finder<'static>>),
    Regex(Box<Regex>),
}

impl TextPattern {
    pub fn literal(text: &str) -> Result<Self> {
        match text {
            "" => Self::regex(text),
            _ => Ok(Self::Literal(Finder::new(text).into_owned().into())),
        }
    }

    /// In the syntax of Oniguruma.
    pub fn regex(source: &str) -> Result<Self> {
        let start = source.strip_suffix(THEN_SPACES).filter(|start| !start.ends_with('\\'));
        let translated = translate(start.unwrap_or(source))?;
        ensure_room(4 * MAX_AUTOMATON_BYTES, VOCABULARY)?;
        let engine = RegexBuilder::new(&translated)
            .oniguruma_mode(true)
            .multi_line(true)
            .disallow_empty_match_at_eof_after_newline(true)
            .delegate_size_limit(MAX_AUTOMATON_BYTES)
            .build()
            .map_err(|error| unsupported!("the regular expression '{source}': {error}"))?;
        Ok(Self::Regex(Regex { engine, then_spaces: start.is_some() }.into()))
    }

    /// Gives the matches in order. Those of a regular expression may be empty.
    #[inline]
    pub fn find_all(&self, text: &str, mut sink: impl FnMut(Range<usize>) -> Result<()>) -> Result<()> {
        match self {
            Self::Chars(set) => text.match_indices(set).try_for_each(|(at, char)| sink(at..at + char.len())),
            Self::Literal(finder) => {
                finder.find_iter(text.as_bytes()).try_for_each(|at| sink(at..at + finder.needle().len()))
            }
            Self::Regex(regex) => regex.find_all(text, &mut sink),
        }
    }
}

pub struct Regex {
    engine: fancy_regex::Regex,
    /// [`THEN_SPACES`] was taken off its end.
    then_spaces: bool,
}

impl Regex {
    fn find_all(&self, text: &str, sink: &mut dyn FnMut(Range<usize>) -> Result<()>) -> Result<()> {
        ensure_room(BACKTRACKING.0 * text.len().min(BACKTRACKING.1), TOKENIZING)?;
        let search = |from| match self.engine.find_from_pos(text, from) {
            Ok(found) => Ok(found.map(|found| found.range())),
            Err(error) => {
                Err(unsupported!("the tokenizer's regular expression gave up on this text: {error}"))
            }
        };
        let (mut at, mut last_end, mut ahead) = (0, None, search(0)?);
        while at <= text.len() {
            if ahead.as_ref().is_some_and(|ahead| ahead.start < at) {
                ahead = search(at)?;
            }
            let gap = at..ahead.as_ref().map_or(text.len(), |ahead| ahead.start);
            let spaces = if self.then_spaces { spaces(text, gap) } else { None };
            let Some(found) = spaces.or(ahead.clone()) else { break };
            at = found.end;
            if found.is_empty() {
                at += text[at..].chars().next().map_or(1, char::len_utf8);
            }
            // No empty match counts where another match ended.
            if last_end.replace(found.end) != Some(found.end) {
                sink(found)?;
            }
        }
        Ok(())
    }
}

/// The first match of [`THEN_SPACES`] that starts in the gap: white space, less the last before other text.
fn spaces(text: &str, gap: Range<usize>) -> Option<Range<usize>> {
    let start = gap.start + text[gap].find(char::is_whitespace)?;
    let end = text.len() - text[start..].trim_start().len();
    let (last, _) = text[start..end].char_indices().next_back()?;
    Some(start..if last > 0 && end < text.len() { start + last } else { end })
}

/// Spells out what Oniguruma takes for a word's characters: no joiners, and outside classes Latin-1's numbers too.
fn translate(source: &str) -> Result<String> {
    const LISTED: &str = r"[\w&&[^\x{200C}\x{200D}]]";
    let word = format!("[{LISTED}²³¹¼½¾]");
    let (mut translated, mut groups, mut classes) = (String::new(), 0_usize, 0_usize);
    let mut chars = source.chars();
    while let Some(char) = chars.next() {
        match (char, classes) {
            ('(', 0) => groups += 1,
            (')', 0) => groups = groups.saturating_sub(1),
            ('[', _) => classes += 1,
            (']', _) => classes = classes.saturating_sub(1),
            _ => {}
        }
        if groups + classes > MAX_NESTING {
            return Err(unsupported!("a regular expression is nested more than {MAX_NESTING} deep"));
        }
        match (if char == '\\' { chars.next() } else { None }, classes) {
            (Some('w'), 0) => translated += &word,
            (Some('W'), 0) => translated += &format!("[^{word}]"),
            (Some('w'), _) => translated += LISTED,
            (Some('W'), _) => translated += &format!("[^{LISTED}]"),
            (Some('b'), 0) => translated += &format!("(?:(?<={word})(?!{word})|(?<!{word})(?={word}))"),
            (Some('B'), 0) => translated += &format!("(?:(?<={word})(?={word})|(?<!{word})(?!{word}))"),
            (escaped, _) => translated.extend([char].into_iter().chain(escaped)),
        }
        Description::check_size(translated.len())?;
    }
    Ok(translated)
}
