//! Says what a file is when it is not the model that the user took it for.

use std::io::Read;

use super::Metadata;
use super::store::Store;
use crate::error::{Error, Result};

/// The error for a file that, from `start` on, is not `expected`.
pub(super) fn describe(store: &Store, start: u64, expected: &str) -> Error {
    let mut head = Vec::new();
    match store.reader(start).take(256).read_to_end(&mut head) {
        Ok(_) => match recognise(&head) {
            Some(cause) => invalid!("not {expected}: {cause}"),
            None => {
                invalid!("not {expected}: it starts with \"{}\"", head[..head.len().min(8)].escape_ascii())
            }
        },
        Err(error) => error.into(),
    }
}

fn recognise(head: &[u8]) -> Option<&'static str> {
    let text = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head).trim_ascii_start();
    Some(match head {
        [] => "the file is empty",
        _ if b"GGUF".starts_with(head) => "the file is cut short; download it again",
        _ if text.starts_with(b"version https://git-lfs") => {
            "it is a Git LFS pointer; run 'git lfs pull', or download the file itself"
        }
        [b'l', b'm', b'g', b'g', ..] | [b'f', b'm', b'g', b'g', ..] | [b't', b'j', b'g', b'g', ..] => {
            "it has the GGML format that came before GGUF; download a GGUF file of this model"
        }
        [b'F', b'U', b'G', b'G', ..] => "it has the other byte order; download the little-endian file",
        [b'P', b'K', 3, 4, ..] => "it is a ZIP archive or a PyTorch checkpoint",
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => {
            "it is a safetensors file; give the folder that holds it and config.json"
        }
        _ if text.starts_with(b"<") => {
            "it is a web page (HTML); download the file from the page's download link"
        }
        _ if text.starts_with(b"{") => "it is JSON; for a Hugging Face model, give its folder",
        _ => return None,
    })
}

pub(super) fn require_model(metadata: &Metadata) -> Result<()> {
    let text = |key| metadata.get::<&str>(key).ok().flatten().unwrap_or_default();
    let instead = match (text("general.type"), text("general.architecture")) {
        ("mmproj" | "projector", _) | (_, "clip") => "a multimodal projector; pass it with --mmproj",
        ("adapter", _) => "a LoRA adapter; pass it with --lora",
        (_, "controlvector") => "a control vector; pass it with --control-vector",
        ("imatrix", _) => "an importance matrix; only quantizing uses it",
        _ => return Ok(()),
    };
    Err(invalid!("the file is not a model but {instead}"))
}
