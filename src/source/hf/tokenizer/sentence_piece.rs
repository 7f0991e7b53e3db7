//! SentencePiece vocabularies, as in Llama 2 and Mistral: from `tokenizer.model`, which has the scores, or else
//! from the merges of `tokenizer.json`.

use std::collections::HashMap;
use std::path::Path;

use super::token_list::{Token, TokenList, TokenType};
use super::{Files, SENTENCE_PIECE, TOKENIZER, merges, optional_json, set, set_family, steps};
use crate::error::{Result, Within};
use crate::source::hf::json;
use crate::source::{Metadata, Value};

/// Below that of any merge.
const NO_MERGE_SCORE: f32 = -1e9;

pub fn describe(files: &Files, list: &mut TokenList, metadata: &mut Metadata) -> Result<()> {
    set_family(metadata, "llama", "default");
    list.has_scores = true;
    let path = files.folder.join(SENTENCE_PIECE);
    if !path.exists() {
        return from_merges(files, list, metadata).within(|| TOKENIZER);
    }
    for (slot, token) in list.tokens.iter_mut().zip(read_model(&path).within(|| SENTENCE_PIECE)?) {
        *slot = token;
    }
    for (text, id) in optional_json(files.folder, "added_tokens.json")?.as_object().into_iter().flatten() {
        list.add(id, &text.as_str().into(), false);
    }
    list.read_configured(files);
    Ok(())
}

/// Scores each token by its best merge. The converter gives all one score, and so splits text differently.
fn from_merges(files: &Files, list: &mut TokenList, metadata: &mut Metadata) -> Result<()> {
    let mut ranks = HashMap::new();
    for (rank, merge) in merges(&files.tokenizer).enumerate() {
        let (left, right) = merge?;
        ranks.entry([left, right].concat()).or_insert(rank);
    }
    list.read_vocabulary(&files.tokenizer)?;
    for token in list.tokens.iter_mut().filter(|token| token.ty == TokenType::Normal) {
        token.score = ranks.get(&token.text).map_or(NO_MERGE_SCORE, |&rank| -(rank as f32));
        let digits = token.text.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>'));
        if digits.is_some_and(|digits| digits.len() == 2 && u8::from_str_radix(digits, 16).is_ok()) {
            token.ty = TokenType::Byte;
        }
    }
    list.read_added(files);
    let prepends =
        ["normalizer", "pre_tokenizer"].iter().flat_map(|part| steps(&files.tokenizer[part])).any(|step| {
            step["type"] == "Prepend"
                || step["type"] == "Metaspace"
                    && step["prepend_scheme"] != "never"
                    && step["add_prefix_space"] != false
        });
    if !prepends {
        set(metadata, "add_space_prefix", Value::Bool(false));
    }
    Ok(())
}

/// The file is a protocol buffer whose field 1 repeats `{1: text, 2: score, 3: type}`.
fn read_model(path: &Path) -> Result<Vec<Token>> {
    let bytes = json::read_bytes(path)?;
    let parse = || {
        let pieces = fields(&bytes)?.into_iter().filter(|&(number, _)| number == 1);
        pieces
            .map(|(_, piece)| parse_piece(piece))
            .collect::<Option<Vec<_>>>()
            .filter(|tokens| !tokens.is_empty())
    };
    parse().ok_or_else(|| invalid!("not a whole SentencePiece model; download it again"))
}

fn parse_piece(message: &[u8]) -> Option<Token> {
    use TokenType::*;
    let mut token = Token { text: String::new(), ty: Normal, score: 0.0 };
    for (number, value) in fields(message)? {
        match number {
            1 => token.text = String::from_utf8(value.to_vec()).ok()?,
            2 => token.score = f32::from_le_bytes(value.try_into().ok()?),
            3 => {
                token.ty = [Unknown, Control, Unused, Byte]
                    .into_iter()
                    .find(|&ty| value == [ty as u8])
                    .unwrap_or(Normal)
            }
            _ => {}
        }
    }
    Some(token)
}

/// Each field's number and the bytes of its value.
fn fields(mut message: &[u8]) -> Option<Vec<(u64, &[u8])>> {
    let mut fields = Vec::new();
    while !message.is_empty() {
        let tag = varint(&mut message)?;
        let len = match tag & 7 {
            0 => varint_len(message)?,
            1 => 8,
            2 => varint(&mut message)?.try_into().ok()?,
            5 => 4,
            _ => return None,
        };
        fields.push((tag >> 3, message.split_off(..len)?));
    }
    Some(fields)
}

fn varint_len(bytes: &[u8]) -> Option<usize> {
    bytes.iter().take(10).position(|byte| byte & 0x80 == 0).map(|last| last + 1)
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let own = bytes.split_off(..varint_len(bytes)?)?;
    Some(own.iter().rfold(0, |value, byte| value << 7 | u64::from(byte & 0x7F)))
}
