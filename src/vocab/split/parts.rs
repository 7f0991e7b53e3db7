//! The parts of which patterns are made. A matcher gives the length, never zero, of its match at the start of a
//! text that is not empty.

use super::CharSink;
use crate::vocab::unicode::{Case, Char, CharClass};

pub trait Set: Fn(Char) -> bool + Copy {}

impl<F: Fn(Char) -> bool + Copy> Set for F {}

/// Makes a piece of each match, and of each stretch between two.
pub fn isolate(text: &[Char], sink: CharSink, matcher: impl Fn(&[Char]) -> Option<usize>) {
    let (mut done, mut at) = (0, 0);
    while at < text.len() {
        let Some(len) = matcher(&text[at..]) else {
            at += 1;
            continue;
        };
        if done < at {
            sink(&text[done..at]);
        }
        sink(&text[at..at + len]);
        at += len;
        done = at;
    }
    if done < at {
        sink(&text[done..]);
    }
}

/// Cuts at each position that lies beyond those before it.
pub fn cut(text: &[Char], sink: CharSink, positions: impl IntoIterator<Item = usize>) {
    let mut done = 0;
    for at in positions.into_iter().chain([text.len()]) {
        if done < at {
            sink(&text[done..at]);
            done = at;
        }
    }
}

/// The positions that bound the groups of three in each run of digits, counted from its right: `1|234|567|`.
pub fn thousands(text: &[Char], digit: impl Set) -> impl Iterator<Item = (usize, std::ops::Range<usize>)> {
    let mut end = 0;
    let runs = text.chunk_by(move |&one, &other| digit(one) == digit(other)).filter_map(move |run| {
        end += run.len();
        digit(run[0]).then_some(end - run.len()..end)
    });
    runs.flat_map(|run| (run.start + run.len() % 3..=run.end).step_by(3).map(move |at| (at, run.clone())))
}

pub fn is_line_break(char: Char) -> bool {
    char.is('\r') || char.is('\n')
}

pub fn is_line_break_or_slash(char: Char) -> bool {
    is_line_break(char) || char.is('/')
}

pub fn is_blank(char: Char) -> bool {
    char.is(' ')
}

pub fn is_digit(char: Char) -> bool {
    is_ascii(char, u8::is_ascii_digit)
}

pub fn is_ascii(char: Char, test: impl Fn(&u8) -> bool) -> bool {
    char.ascii().as_ref().is_some_and(test)
}

/// `[\p{L}\p{M}]`
pub fn is_letter_or_mark(char: Char) -> bool {
    matches!(char.class, CharClass::Letter | CharClass::Mark)
}

pub fn is_punctuation(char: Char) -> bool {
    char.class == CharClass::Punctuation
}

/// `[\p{P}\p{S}]`
pub fn is_sign(char: Char) -> bool {
    matches!(char.class, CharClass::Punctuation | CharClass::Symbol)
}

/// `[^\s\p{L}\p{N}]`
pub fn is_other(char: Char) -> bool {
    !matches!(char.class, CharClass::Space | CharClass::Letter | CharClass::Number)
}

/// `[^\r\n\p{L}\p{N}]`, one of which may lead a word.
pub fn may_lead(char: Char) -> bool {
    !matches!(char.class, CharClass::Letter | CharClass::Number) && !is_line_break(char)
}

pub fn is_at(text: &[Char], at: usize, set: impl Set) -> bool {
    text.get(at).is_some_and(|&char| set(char))
}

/// `set*`
pub fn count(text: &[Char], set: impl Set) -> usize {
    text.iter().take_while(|&&char| set(char)).count()
}

/// `set+`
pub fn many(text: &[Char], set: impl Set) -> Option<usize> {
    Some(count(text, set)).filter(|&len| len > 0)
}

/// `set{1,most}`
pub fn up_to(text: &[Char], most: usize, set: impl Set) -> Option<usize> {
    many(&text[..most.min(text.len())], set)
}

/// `lead?body`
pub fn led_by(text: &[Char], lead: impl Set, body: impl Fn(&[Char]) -> Option<usize>) -> Option<usize> {
    let with_lead = if is_at(text, 0, lead) { body(&text[1..]) } else { None };
    with_lead.map(|len| len + 1).or_else(|| body(text))
}

/// `lead?set+`
pub fn word(text: &[Char], lead: impl Set, set: impl Set) -> Option<usize> {
    led_by(text, lead, |body| many(body, set))
}

/// ` ?set+tail*`
pub fn signs(text: &[Char], set: impl Set, tail: impl Set) -> Option<usize> {
    word(text, is_blank, set).map(|len| len + count(&text[len..], tail))
}

/// The ASCII string itself.
pub fn literal(text: &[Char], string: &str) -> Option<usize> {
    text.get(..string.len())?
        .iter()
        .zip(string.chars())
        .all(|(char, other)| char.is(other))
        .then_some(string.len())
}

/// `'s|'t|'re|'ve|'m|'ll|'d`, after each letter has been through `fold`.
pub fn contraction(text: &[Char], fold: impl Fn(Char) -> Option<u8>) -> Option<usize> {
    let letter = |at: usize| fold(*text.get(at)?);
    text.first().filter(|char| char.is('\''))?;
    match (letter(1)?, letter(2)) {
        (b's' | b't' | b'm' | b'd', _) => Some(2),
        (b'r' | b'v', Some(b'e')) | (b'l', Some(b'l')) => Some(3),
        _ => None,
    }
}

/// Folds case as `(?i)` does, for the letters of contractions.
pub fn any_case(char: Char) -> Option<u8> {
    if char.is('ſ') { Some(b's') } else { char.ascii().map(|byte| byte.to_ascii_lowercase()) }
}

/// Extends a match of `len` characters by the contraction that follows, if one does.
pub fn with_contraction(text: &[Char], len: usize) -> usize {
    len + contraction(&text[len..], any_case).unwrap_or(0)
}

/// `\s+(?!\S)|\s+`: white space, leaving its last character to lead what follows.
pub fn spaces(text: &[Char]) -> Option<usize> {
    many(text, Char::is_space).map(|len| if len > 1 && len < text.len() { len - 1 } else { len })
}

/// `\s*[\r\n]+|\s+(?!\S)|\s+`
pub fn lines_or_spaces(text: &[Char]) -> Option<usize> {
    let last_break = text[..count(text, Char::is_space)].iter().rposition(|&char| is_line_break(char));
    last_break.map(|at| at + 1).or_else(|| spaces(text))
}

/// `lead?upper*lower+|lead?upper+lower*` over a set of letters and marks. Those without a case count as both.
pub fn cased_word(text: &[Char], set: impl Set) -> Option<usize> {
    let upper = |char: Char| char.case != Case::Lower && set(char);
    let lower = |char: Char| char.case != Case::Upper && set(char);
    let ending_in_lower = |body: &[Char]| {
        let uppers = count(body, upper);
        let last_of_both = || body[..uppers].iter().rposition(|&char| lower(char)).map(|at| at + 1);
        many(&body[uppers..], lower).map(|lowers| uppers + lowers).or_else(last_of_both)
    };
    led_by(text, may_lead, ending_in_lower).or_else(|| word(text, may_lead, upper))
}
