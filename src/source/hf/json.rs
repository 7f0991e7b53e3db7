//! JSON files as editors save them.

use std::path::Path;

use serde_json::Value;

use super::json_values::{self, PURPOSE};
use crate::error::{Result, Within};
use crate::metadata::ensure_room_for_json;
use crate::os::grow::{Grow, ensure_room};
use crate::source::foreign;
use crate::source::store::Store;

/// The largest tokenizers are an eighth of this.
const MAX_BYTES: u64 = 256 << 20;

pub fn read(path: &Path) -> Result<Value> {
    parse(path).within(|| path.file_name().unwrap_or_default().display())
}

/// Null if there is no such file. A link to nothing is a file that cannot be read.
pub fn read_optional(path: &Path) -> Result<Value> {
    if path.symlink_metadata().is_ok() { read(path) } else { Ok(Value::Null) }
}

/// The whole of a small file that is not JSON.
pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    contents(&Store::open(path)?)
}

fn contents(store: &Store) -> Result<Vec<u8>> {
    ensure!(store.len() <= MAX_BYTES, "larger than the limit of {} MiB", MAX_BYTES >> 20);
    ensure_room(store.len() as usize, "a file")?;
    let mut bytes = Vec::new();
    bytes.try_resize(store.len() as usize, 0, "a file")?;
    store.read_exact_at(0, &mut bytes)?;
    Ok(bytes)
}

fn parse(path: &Path) -> Result<Value> {
    let store = Store::open(path)?;
    let bytes = contents(&store)?;
    ensure!(!matches!(bytes[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]), "it is UTF-16; save it as UTF-8");

    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    ensure_room_for_json(text)?;
    let error = match json_values::parse(text)? {
        Ok(value) => return Ok(value),
        Err(error) => error,
    };
    json_values::parse(&quote_non_finite(text)?)?.map_err(|_| match text.trim_ascii_start() {
        [b'{' | b'[', ..] => invalid!("not valid JSON: {error}"),
        _ => foreign::describe(&store, 0, "JSON"),
    })
}

/// Python writes these numbers as bare words. As strings they are refused only where a number is needed.
fn quote_non_finite(mut text: &[u8]) -> Result<Vec<u8>> {
    let (mut quoted, mut in_string) = (Vec::new(), false);
    while let [first, ..] = *text {
        let words = ["NaN", "Infinity", "-Infinity"].map(str::as_bytes);
        let len = match words.into_iter().find(|word| !in_string && text.starts_with(word)) {
            Some(word) => {
                quoted.try_append(&[b"\"", word, b"\""].concat(), PURPOSE)?;
                word.len()
            }
            None => {
                in_string ^= first == b'"';
                let len = if first == b'\\' { text.len().min(2) } else { 1 };
                quoted.try_append(&text[..len], PURPOSE)?;
                len
            }
        };
        text = &text[len..];
    }
    Ok(quoted)
}
