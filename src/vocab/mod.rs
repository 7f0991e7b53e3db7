//! Tokenizers.

use crate::error::Result;
use crate::source::Metadata;

/// The tokens that have a role.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Specials {
    pub bos: Option<i32>,
    pub eos: Option<i32>,
    pub eot: Option<i32>,
    pub eom: Option<i32>,
    pub unknown: Option<i32>,
    pub sep: Option<i32>,
    pub pad: Option<i32>,
    pub mask: Option<i32>,
    pub newline: Option<i32>,
}

/// So far only a vocabulary without a tokenizer.
pub struct Vocab {
    len: usize,
    specials: Specials,
}

impl Vocab {
    pub fn load(metadata: &Metadata) -> Result<Self> {
        let architecture: &str = metadata.require("general.architecture")?;
        let len = metadata.require(&format!("{architecture}.vocab_size"))?;
        Ok(Self { len, specials: Specials::default() })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn specials(&self) -> &Specials {
        &self.specials
    }

    pub fn tokenize(&self, _text: &[u8], _add_special: bool, _parse_special: bool) -> Vec<i32> {
        Vec::new()
    }

    pub fn piece(&self, _token: i32) -> &[u8] {
        &[]
    }

    pub fn is_eog(&self, _token: i32) -> bool {
        false
    }

    pub fn is_control(&self, _token: i32) -> bool {
        false
    }
}
