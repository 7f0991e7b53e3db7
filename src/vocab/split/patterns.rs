//! The stages of every known pre-tokenizer.

use super::parts::*;
use super::{CharSink, scripts};
use crate::vocab::unicode::{Char, CharClass};

/// Defines stages that isolate the matches of a pattern, given as its alternatives in order.
macro_rules! patterns {
    ($($(#[$doc:meta])* $name:ident($text:ident) = $first:expr $(, $other:expr)*;)*) => {$(
        $(#[$doc])*
        pub fn $name(text: &[Char], sink: CharSink) {
            isolate(text, sink, |$text| $first$(.or_else(|| $other))*);
        }
    )*};
}

patterns! {
    gpt2(text) =
        contraction(text, Char::ascii),
        word(text, is_blank, Char::is_letter),
        word(text, is_blank, Char::is_number),
        word(text, is_blank, is_other),
        spaces(text);

    llama3(text) = like_llama3(text, 3);
    qwen2(text) = like_llama3(text, 1);

    qwen35(text) =
        contraction(text, any_case),
        word(text, may_lead, is_letter_or_mark),
        up_to(text, 1, Char::is_number),
        signs(text, |char| is_other(char) && char.class != CharClass::Mark, is_line_break),
        lines_or_spaces(text);

    /// Qwen 2's without contractions.
    ufakzeka(text) =
        word(text, may_lead, Char::is_letter),
        up_to(text, 1, Char::is_number),
        signs(text, is_other, is_line_break),
        lines_or_spaces(text);

    seed_coder(text) =
        contraction(text, any_case),
        word(text, may_lead, Char::is_letter),
        up_to(text, 1, Char::is_number),
        word(text, is_blank, is_other),
        lines_or_spaces(text);

    k2_horizon(text) =
        contraction(text, any_case),
        word(text, may_lead, |char| is_letter_or_mark(char) || char.is_any("\u{200C}\u{200D}")),
        up_to(text, 3, Char::is_number),
        signs(text, is_other, is_line_break),
        lines_or_spaces(text);

    exaone_moe(text) =
        contraction(text, any_case),
        led_by(text, may_lead, phrase),
        up_to(text, 1, Char::is_number),
        word(text, is_blank, is_other).map(|len| len + usize::from(is_at(text, len, is_line_break_or_slash))),
        lines_or_spaces(text);

    kimi_k2(text) =
        many(text, scripts::is_han),
        cased_word(text, |char| is_letter_or_mark(char) && !scripts::is_han(char))
            .map(|len| with_contraction(text, len)),
        up_to(text, 3, Char::is_number),
        signs(text, is_other, is_line_break),
        lines_or_spaces(text);

    gpt4o(text) = gpt4o_word(text), after_gpt4o_words(text, 3);
    tekken(text) = cased_word(text, is_letter_or_mark), after_gpt4o_words(text, 1);
    tekken_whole_numbers(text) = cased_word(text, is_letter_or_mark), after_gpt4o_words(text, usize::MAX);
    youtu(text) = gpt4o_word(text), after_gpt4o_words(text, 1);
    flint(text) = gpt4o_word(text), signs(text, is_sign, is_line_break), lines_or_spaces(text);

    deepseek3(text) = deepseek3_word(text), signs(text, is_sign, is_line_break), lines_or_spaces(text);
    spark(text) = deepseek3_word(text), word(text, is_blank, is_sign), up_to(text, 1, is_line_break), spaces(text);

    bloom(text) = word(text, is_blank, |char| !char.is_space() && !char.is_any("()|.,!?…。，、।۔،"));

    soprano(text) =
        many(text, Char::is_space),
        many(text, |char| char.is_letter() || char.is_number() || char.is('_')),
        many(text, |char| is_other(char) && !char.is('_'));

    zonos(text) =
        up_to(text, 3, Char::is_number),
        led_by(text, is_blank, |body| many(body, is_other).filter(|&len| len > 1))
            .map(|len| len + count(&text[len..], is_line_break_or_slash)),
        many(text, is_blank)
            .map(|len| len - usize::from(is_at(text, len, |char| !char.is_space())))
            .filter(|&len| len > 0);

    each_number(text) = up_to(text, 1, Char::is_number);
    three_numbers(text) = up_to(text, 3, Char::is_number);
    whole_numbers(text) = many(text, Char::is_number);
    exactly_three_digits(text) = up_to(text, 3, is_digit).filter(|&len| len == 3);

    each_line_break(text) = up_to(text, 1, is_line_break);
    newlines(text) = many(text, |char| char.is('\n'));
    non_spaces(text) = many(text, |char| !char.is_space());
    /// Each space mark begins a word.
    marked_words(text) = Some(1 + count(&text[1..], |char| !char.is('▁')));

    default_signs(text) = many(text, |char| is_punctuation(char) || char.is_any("$+<=>^~|"));
    falcon_signs(text) = many(text, is_punctuation_or_ascii_symbol);
    each_sign(text) = up_to(text, 1, is_punctuation_or_ascii_symbol);
    spaced_letters(text) = word(text, Char::is_space, Char::is_letter);
    spaced_punctuation(text) = word(text, Char::is_space, is_punctuation);

    deepseek_letters(text) = word(text, Char::is_space, |char| char.is_in(scripts::CASED_LETTERS));
    deepseek_signs(text) = word(text, Char::is_space, |char| char.is_in(scripts::DEEPSEEK_SIGNS));
    deepseek_asian(text) = many(text, |char| char.is_in(scripts::DEEPSEEK_ASIAN));
    han_and_kana(text) = many(text, |char| char.is_in(scripts::HAN_AND_KANA));
    afmoe_asian(text) = many(text, |char| char.is_in(scripts::AFMOE_ASIAN));
    youtu_asian(text) = scripts::YOUTU_ASIAN.iter().find_map(|script| many(text, |char| char.is_in(script)));

    chameleon_sentinels(text) = enclosed(text, "<sentinel:", |body| many(body, is_digit), ">");
    chameleon_images(text) = enclosed(text, "IMGIMG", |body| up_to(body, 4, |char| char.is_any("ABCDEFGHI")), "Z");
    chameleon_indents(text) = ["\t", "\n", "    ", "  "].iter().find_map(|indent| literal(text, indent));

    plamo_tags(text) = enclosed(text, "<|plamo:", |body| up_to(body, 64, is_in_plamo_tag).or(Some(0)), "|>");
    plamo_repeats(text) = Some(text[0]).filter(|first| !first.is('\n')).and_then(|first| {
        many(text, |char| char == first).filter(|&len| len >= if is_blank(first) { 2 } else { 4 })
    });
}

/// Llama 3's pattern, with a choice of how many digits go together.
fn like_llama3(text: &[Char], digits: usize) -> Option<usize> {
    contraction(text, any_case)
        .or_else(|| word(text, may_lead, Char::is_letter))
        .or_else(|| up_to(text, digits, Char::is_number))
        .or_else(|| signs(text, is_other, is_line_break))
        .or_else(|| lines_or_spaces(text))
}

fn after_gpt4o_words(text: &[Char], digits: usize) -> Option<usize> {
    up_to(text, digits, Char::is_number)
        .or_else(|| signs(text, is_other, is_line_break_or_slash))
        .or_else(|| lines_or_spaces(text))
}

fn gpt4o_word(text: &[Char]) -> Option<usize> {
    cased_word(text, is_letter_or_mark).map(|len| with_contraction(text, len))
}

fn deepseek3_word(text: &[Char]) -> Option<usize> {
    if is_ascii(text[0], u8::is_ascii_punctuation) {
        return many(&text[1..], |char| is_ascii(char, u8::is_ascii_alphabetic)).map(|len| len + 1);
    }
    word(text, |char| !(is_line_break(char) || char.is_letter() || is_sign(char)), is_letter_or_mark)
}

/// Words with single spaces between them.
fn phrase(text: &[Char]) -> Option<usize> {
    let goes_on = |&at: &usize| {
        is_letter_or_mark(text[at]) || is_blank(text[at]) && is_at(text, at + 1, Char::is_letter)
    };
    is_at(text, 0, Char::is_letter).then(|| (0..text.len()).take_while(goes_on).count())
}

fn enclosed(
    text: &[Char],
    open: &str,
    body: impl Fn(&[Char]) -> Option<usize>,
    close: &str,
) -> Option<usize> {
    let start = literal(text, open)?;
    let end = start + body(&text[start..])?;
    Some(end + literal(&text[end..], close)?)
}

fn is_punctuation_or_ascii_symbol(char: Char) -> bool {
    is_punctuation(char) || is_ascii(char, u8::is_ascii_punctuation)
}

/// Python, which defines these tags, counts U+001C to U+001F as white space.
fn is_in_plamo_tag(char: Char) -> bool {
    !(char.is('|') || char.is_space() || char.is_in(&[0x1C..=0x1F]))
}

/// `\s+$`
pub fn trailing_spaces(text: &[Char], sink: CharSink) {
    cut(text, sink, text.iter().rposition(|char| !char.is_space()).map(|last| last + 1));
}

/// Cuts after each group of a number, so that the first stays with the text before it.
pub fn after_thousands(text: &[Char], sink: CharSink) {
    cut(text, sink, thousands(text, Char::is_number).filter(|(at, run)| *at > run.start).map(|(at, _)| at));
}

/// Cuts around each group of a number that ends a word.
pub fn around_thousands(text: &[Char], sink: CharSink) {
    let groups = thousands(text, Char::is_decimal).filter(|(_, run)| !is_at(text, run.end, Char::is_in_word));
    cut(text, sink, groups.flat_map(|(at, run)| [run.start, at]));
}

/// Cuts before each full group of digits.
pub fn before_thousands(text: &[Char], sink: CharSink) {
    cut(text, sink, thousands(text, Char::is_decimal).filter(|(at, run)| *at < run.end).map(|(at, _)| at));
}

/// Cuts the runs of white space that [`llama3`] leaves into powers of two, up to 512.
pub fn spaces_in_powers_of_two(text: &[Char], sink: CharSink) {
    match text.last() {
        Some(&last) if last.is_space() && !is_line_break(last) => {
            isolate(text, sink, |rest| Some(1 << rest.len().min(512).ilog2()));
        }
        _ => sink(text),
    }
}
