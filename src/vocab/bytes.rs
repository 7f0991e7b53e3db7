//! The ways in which vocabularies spell bytes that are not plain text.

use memchr::memmem;

use super::TOKENIZING;
use crate::error::Result;
use crate::os::grow::Grow;

/// U+2581, which SentencePiece writes for a space.
pub const SPACE_MARK: &[u8] = "▁".as_bytes();

pub fn replace(text: &[u8], from: &[u8], to: &[u8]) -> Result<Vec<u8>> {
    let mut replaced = Vec::new();
    replace_into(text, &memmem::Finder::new(from), to, &mut replaced).map(|()| replaced)
}

pub fn replace_into(text: &[u8], from: &memmem::Finder, to: &[u8], output: &mut Vec<u8>) -> Result<()> {
    let mut rest = text;
    while let Some(at) = from.find(rest) {
        output.try_append(&rest[..at], TOKENIZING)?;
        output.try_append(to, TOKENIZING)?;
        rest = &rest[at + from.needle().len()..];
    }
    output.try_append(rest, TOKENIZING)
}

pub fn contains(text: &[u8], part: &str) -> bool {
    memmem::find(text, part.as_bytes()).is_some()
}

/// The name of a byte-fallback token, such as `<0x0A>`.
pub fn byte_name(byte: u8) -> String {
    format!("<0x{byte:02X}>")
}

pub fn parse_byte_name(name: &[u8]) -> Option<u8> {
    match name {
        [b'<', b'0', b'x', high, low, b'>'] => hex_byte(*high, *low),
        _ => None,
    }
}

fn hex_byte(high: u8, low: u8) -> Option<u8> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    Some((digit(high)? << 4 | digit(low)?) as u8)
}

/// One more than the highest code point that byte-level BPE uses.
const BYTE_LEVEL_END: usize = 0x144;

/// The character that byte-level BPE writes for each byte: its own if that is visible, else the next free one
/// from U+0100.
pub const BYTE_LEVEL: [char; 256] = {
    let mut table = ['\0'; 256];
    let (mut byte, mut spare) = (0, 0x100);
    while byte < 256 {
        if matches!(byte, 0x21..=0x7E | 0xA1..=0xAC | 0xAE..=0xFF) {
            table[byte] = byte as u8 as char;
        } else {
            table[byte] = char::from_u32(spare).unwrap();
            spare += 1;
        }
        byte += 1;
    }
    table
};

/// The inverse of [`BYTE_LEVEL`].
pub fn from_byte_level(code: u32) -> Option<u8> {
    const BYTES: [Option<u8>; BYTE_LEVEL_END] = {
        let mut table = [None; BYTE_LEVEL_END];
        let mut byte = 0;
        while byte < 256 {
            table[BYTE_LEVEL[byte] as usize] = Some(byte as u8);
            byte += 1;
        }
        table
    };
    *BYTES.get(code as usize)?
}

/// RWKV's tokens are written like the inside of a Python bytes literal.
pub fn unescape_into(text: &[u8], output: &mut Vec<u8>) {
    let mut rest = text;
    loop {
        let (byte, len) = match *rest {
            [] | [b'\\'] | [b'\\', b'x'] | [b'\\', b'x', _] => return,
            [b'\\', b'x', high, low, ..] => (hex_byte(high, low).unwrap_or_default(), 4),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', byte, ..] => (byte, 2),
            [byte, ..] => (byte, 1),
        };
        output.push(byte);
        rest = &rest[len..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn byte_level_is_gpt2s_and_can_be_undone() {
        assert_eq!([b' ', b'\n', b'a'].map(|byte| BYTE_LEVEL[byte as usize]), ['Ġ', 'Ċ', 'a']);
        assert!((0..=255).all(|byte| from_byte_level(BYTE_LEVEL[byte as usize].into()) == Some(byte)));
        assert_eq!(from_byte_level(' '.into()), None);
    }

    #[test]
    fn unescapes_python_literals() {
        let mut output = Vec::new();
        unescape_into(br"a\n\xe4\\\'\x4", &mut output);
        assert_eq!(output, b"a\n\xe4\\'");
    }
}
