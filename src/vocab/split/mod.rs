//! Pre-tokenizers, which cut text into the words that BPE merges within.
//!
//! Models define theirs as regular expressions, applied one after the other. Here each is a function over the
//! few parts that they all share. None backtracks or recurses, so time is linear and the stack stays small.

pub mod names;
mod parts;
pub mod patterns;
pub mod regexes;
mod scripts;
#[cfg(test)]
mod tests;

use super::unicode::Char;
use crate::error::Result;

/// Receives pieces of text in order. None is empty.
pub type CharSink<'a> = &'a mut dyn FnMut(&[Char]);

/// Cuts a text that is not empty into pieces.
pub type SplitStage = fn(&[Char], CharSink);

/// Each stage cuts the pieces of the one before.
pub fn run(stages: &[SplitStage], text: &[Char], sink: CharSink) {
    match stages {
        _ if text.is_empty() => {}
        [] => sink(text),
        [last] => last(text, sink),
        [first, rest @ ..] => first(text, &mut |piece| run(rest, piece, sink)),
    }
}

/// [`run`] with a sink that may fail. It gets no piece after that.
pub fn try_run(
    stages: &[SplitStage],
    text: &[Char],
    mut sink: impl FnMut(&[Char]) -> Result<()>,
) -> Result<()> {
    let mut result = Ok(());
    run(stages, text, &mut |piece| {
        if result.is_ok() {
            result = sink(piece);
        }
    });
    result
}
