//! Text on its way through a pipeline.
//!
//! Metaspace may put its mark only before the word that begins the caller's text, and normalizers may delete or
//! expand that beginning. So a text knows its *head*: how many of its bytes came from the caller's first character.

use std::ops::Range;

use crate::error::Result;
use crate::os::grow::Grow;
use crate::vocab::TOKENIZING;

#[derive(Clone, Copy)]
pub struct TextPiece<'a> {
    pub text: &'a str,
    pub head: usize,
}

impl<'a> TextPiece<'a> {
    pub fn new(text: &'a str, is_first: bool) -> Self {
        Self { text, head: text.chars().next().filter(|_| is_first).map_or(0, char::len_utf8) }
    }

    pub fn len(self) -> usize {
        self.text.len()
    }

    #[inline]
    pub fn slice(self, range: Range<usize>) -> Self {
        Self { head: self.head.min(range.end).saturating_sub(range.start), text: &self.text[range] }
    }
}

/// A string that grows without aborting.
#[derive(Default)]
pub struct Text {
    string: String,
    head: usize,
}

impl Text {
    #[inline]
    pub fn as_piece(&self) -> TextPiece<'_> {
        TextPiece { text: &self.string, head: self.head }
    }

    pub fn clear(&mut self) {
        self.string.clear();
        self.head = 0;
    }

    /// Returns the string, with room for `len` more bytes.
    #[inline]
    fn reserve(&mut self, len: usize, in_head: usize) -> Result<&mut String> {
        if len > self.string.capacity() - self.string.len() {
            self.enlarge(len)?;
        }
        if in_head > 0 {
            self.head = self.string.len() + in_head;
        }
        Ok(&mut self.string)
    }

    #[cold]
    fn enlarge(&mut self, additional: usize) -> Result<()> {
        let mut bytes = std::mem::take(&mut self.string).into_bytes();
        bytes.make_room(additional, TOKENIZING)?;
        self.string = String::from_utf8(bytes).expect("only the capacity has changed");
        Ok(())
    }

    #[inline]
    pub fn append(&mut self, piece: TextPiece) -> Result<()> {
        self.reserve(piece.len(), piece.head).map(|string| string.push_str(piece.text))
    }

    #[inline]
    pub fn push(&mut self, text: &str, in_head: bool) -> Result<()> {
        self.append(TextPiece { text, head: if in_head { text.len() } else { 0 } })
    }

    #[inline]
    pub fn push_char(&mut self, char: char, in_head: bool) -> Result<()> {
        let len = char.len_utf8();
        self.reserve(len, if in_head { len } else { 0 }).map(|string| string.push(char))
    }

    /// Appends the piece, with what `change` gives in place of each character for which it gives something.
    #[inline]
    pub fn append_changed<I: IntoIterator<Item = char>>(
        &mut self,
        piece: TextPiece,
        change: impl Fn(char) -> Option<I>,
    ) -> Result<()> {
        let mut done = 0;
        for (at, char) in piece.text.char_indices() {
            let Some(replacement) = change(char) else { continue };
            if done < at {
                self.append(piece.slice(done..at))?;
            }
            replacement.into_iter().try_for_each(|char| self.push_char(char, at < piece.head))?;
            done = at + char.len_utf8();
        }
        self.append(piece.slice(done..piece.len()))
    }
}
