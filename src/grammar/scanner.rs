//! The small pieces of GBNF: space, names, numbers and characters.

use std::fmt::Display;

use super::utf8::Partial;
use crate::error::{Error, Result};

pub struct Scanner<'a> {
    source: &'a [u8],
    pub rest: &'a [u8],
}

pub fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'-'
}

impl<'a> Scanner<'a> {
    pub fn new(source: &'a [u8]) -> Self {
        Self { source, rest: source }
    }

    /// An error that says where the scanner is and quotes what stands there.
    pub fn error(&self, problem: impl Display) -> Error {
        let before = &self.source[..self.source.len() - self.rest.len()];
        let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
        let column = 1 + before.iter().rev().take_while(|&&byte| byte != b'\n').count();
        match String::from_utf8_lossy(&self.rest[..self.rest.len().min(24)]) {
            near if near.is_empty() => invalid!("line {line}: {problem}, at the end of the text"),
            near => invalid!("line {line}, column {column}: {problem}, at {near:?}"),
        }
    }

    pub fn peek(&self) -> Option<u8> {
        self.rest.first().copied()
    }

    pub fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text.as_bytes()).map(|rest| self.rest = rest).is_some()
    }

    pub fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(self.error(format_args!("expected '{text}'"))) }
    }

    pub fn take_while(&mut self, belongs: impl Fn(u8) -> bool) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at(self.rest.iter().take_while(|&&byte| belongs(byte)).count());
        self.rest = rest;
        taken
    }

    /// Skips blanks and comments, and line ends too if the rule may go on past them.
    pub fn skip_space(&mut self, across_lines: bool) {
        let ends_line = |byte| matches!(byte, b'\r' | b'\n');
        loop {
            self.take_while(|byte| matches!(byte, b' ' | b'\t') || (across_lines && ends_line(byte)));
            if !self.eat("#") {
                return;
            }
            self.take_while(|byte| !ends_line(byte));
        }
    }

    pub fn name(&mut self) -> Result<&'a [u8]> {
        Some(self.take_while(is_name_byte))
            .filter(|name| !name.is_empty())
            .ok_or_else(|| self.error("expected a name"))
    }

    /// A decimal number; one too large for the type comes out as its maximum.
    pub fn number(&mut self) -> Result<u64> {
        let digits = self.take_while(|byte| byte.is_ascii_digit());
        if digits.is_empty() {
            return Err(self.error("expected a number"));
        }
        Ok(digits
            .iter()
            .fold(0, |value: u64, digit| value.saturating_mul(10).saturating_add((digit - b'0').into())))
    }

    /// Exactly `count` hexadecimal digits.
    pub fn hex(&mut self, count: usize) -> Result<u32> {
        let digit = |value: u32, &byte| Some(value << 4 | char::from(byte).to_digit(16)?);
        let value = self.rest.get(..count).and_then(|digits| digits.iter().try_fold(0, digit));
        let value = value.ok_or_else(|| self.error(format_args!("expected {count} hexadecimal digits")))?;
        self.rest = &self.rest[count..];
        Ok(value)
    }

    pub fn byte(&mut self) -> Result<u8> {
        self.rest.split_off_first().copied().ok_or_else(|| self.error("expected more"))
    }

    /// One character of a string or a class.
    pub fn character(&mut self) -> Result<u32> {
        let from = self.rest;
        let first = self.byte()?;
        if first != b'\\' {
            // A stray continuation byte stands for its low bits, as upstream reads it.
            let Some(mut partial) = Partial::started_by(first) else { return Ok((first & 0x7F).into()) };
            loop {
                match partial.finished() {
                    Some(character) => return Ok(character),
                    None => partial = partial.followed_by(self.byte()?),
                }
            }
        }
        match self.byte()? {
            b'x' => self.hex(2),
            b'u' => self.hex(4),
            b'U' => self.hex(8),
            b't' => Ok('\t'.into()),
            b'r' => Ok('\r'.into()),
            b'n' => Ok('\n'.into()),
            plain @ (b'\\' | b'"' | b'[' | b']' | b'-') => Ok(plain.into()),
            _ => {
                self.rest = from;
                Err(self.error("unknown escape"))
            }
        }
    }
}
