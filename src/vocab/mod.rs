//! A model's tokens, and the way from text to tokens and back.
//!
//! Text is bytes throughout: neither callers nor files promise UTF-8.

mod bytes;
mod detokenize;
mod encode;
mod hash_order;
mod partition;
mod settings;
mod special;
mod split;
#[cfg(test)]
mod tests;
mod tokens;
mod trie;
mod unicode;

pub use settings::Kind;
pub use special::Specials;
pub use split::names::all as pre_tokenizers;
pub use tokens::Attributes;

use std::any::Any;
use std::ffi::CStr;
use std::sync::Arc;

use crate::error::Result;
use crate::os::global::Global;
use crate::os::grow::Grow;
use crate::source::Metadata;
use detokenize::Pieces;
use encode::Encoder;
use partition::{Fragment, Partitioner};
use settings::Settings;
use tokens::Tokens;

/// The longest text that [`Vocab::tokenize`] takes. Escaped, it must still have 32-bit offsets.
pub const MAX_TEXT_LEN: usize = 1 << 29;

/// Sixteen times the largest vocabulary known.
const MAX_TOKENS: usize = 1 << 22;

/// What an error says that a buffer of the tokenizers was for.
const TOKENIZING: &str = "tokenizing";

#[derive(Default)]
pub struct Vocab {
    /// A model without a tokenizer has a size, but no `tokens`.
    len: usize,
    settings: Settings,
    tokens: Tokens,
    pieces: Pieces,
    specials: Specials,
    end_of_generation: Vec<i32>,
    suppressed: Vec<i32>,
    partitioner: Partitioner,
    encoder: Encoder,
    /// The grammar's index of the pieces, built on first use. Its type belongs to a module above this one.
    pub(crate) grammar_index: Global<Option<Arc<dyn Any + Send + Sync>>>,
}

impl Vocab {
    pub fn load(metadata: &Metadata) -> Result<Self> {
        let settings = Settings::read(metadata)?;
        if settings.kind == Kind::None {
            let architecture: &str = metadata.get("general.architecture")?.unwrap_or_default();
            let len = metadata.get(&format!("{architecture}.vocab_size"))?.unwrap_or(0);
            return Ok(Self { len: checked_len(len)?, ..Self::default() });
        }
        let mut tokens = Tokens::read(metadata)?;
        let encoder = Encoder::new(metadata, &settings, &mut tokens)?;

        let mut specials = Specials::defaults(&settings, &tokens);
        specials.newline = encoder.newline(&tokens, specials.unknown)?.or(specials.pad);
        specials.read(metadata, &mut tokens)?;
        let end_of_generation = special::end_of_generation(&specials, &settings, &mut tokens);
        special::mark_space_eaters(metadata, &mut tokens)?;

        let suppressed: Vec<i64> = metadata.get("tokenizer.ggml.suppress_tokens")?.unwrap_or_default();
        Ok(Self {
            len: tokens.len(),
            pieces: Pieces::new(&settings, &tokens)?,
            suppressed: suppressed.into_iter().filter_map(|id| tokens.checked(id)).collect(),
            partitioner: Partitioner::new(&tokens),
            settings,
            tokens,
            specials,
            end_of_generation,
            encoder,
            grammar_index: Global::new(None),
        })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn contains(&self, token: i32) -> bool {
        usize::try_from(token).is_ok_and(|index| index < self.len)
    }

    pub fn kind(&self) -> Kind {
        self.settings.kind
    }

    pub fn specials(&self) -> &Specials {
        &self.specials
    }

    pub fn adds_bos(&self) -> bool {
        self.settings.add_bos
    }

    pub fn adds_eos(&self) -> bool {
        self.settings.add_eos
    }

    pub fn adds_sep(&self) -> bool {
        self.settings.add_sep
    }

    /// The tokens that the model's authors say must never be sampled.
    pub fn suppressed(&self) -> &[i32] {
        &self.suppressed
    }

    /// The token as the file spells it; empty if there is no such token.
    pub fn text(&self, token: i32) -> &CStr {
        self.tokens.c_text(token)
    }

    /// The bytes that the token stands for, control tokens spelled out; empty if there is no such token.
    pub fn piece(&self, token: i32) -> &[u8] {
        self.pieces.get(token)
    }

    pub fn score(&self, token: i32) -> f32 {
        self.tokens.score(token)
    }

    pub fn attributes(&self, token: i32) -> Attributes {
        self.tokens.attributes(token)
    }

    pub fn is_eog(&self, token: i32) -> bool {
        self.end_of_generation.contains(&token)
    }

    pub fn is_control(&self, token: i32) -> bool {
        self.attributes(token).contains(Attributes::CONTROL)
    }

    /// Whether the token is left out of text unless the caller asks for special tokens.
    pub fn is_hidden(&self, token: i32) -> bool {
        self.attributes(token).intersects(Attributes::HIDDEN)
    }

    /// `add_special` frames the text as the model expects. `parse_special` reads the names of control tokens
    /// as those tokens. The text has at most [`MAX_TEXT_LEN`] bytes.
    pub fn tokenize(&self, text: &[u8], add_special: bool, parse_special: bool) -> Result<Vec<i32>> {
        let (opening, closing) = if add_special { self.frame() } else { (None, None) };
        let mut session = encode::Session::new(&self.tokens, self.specials.unknown);
        session.output.extend(opening);
        for (index, fragment) in self.partitioner.split(text, &self.tokens, parse_special)?.enumerate() {
            match fragment {
                Fragment::Token(token) => session.output.try_push(token, TOKENIZING)?,
                Fragment::Text(text) => self.encoder.encode(text, index == 0, &mut session)?,
            }
        }
        let mut output = session.finish();
        if opening.is_some() && output.get(1) == opening.as_ref() {
            log_warn!("the text begins with the BOS token and the model adds one, so it now has two");
        }
        output.try_extend(closing, TOKENIZING).map(|()| output)
    }

    /// The tokens that open and close a text.
    fn frame(&self) -> (Option<i32>, Option<i32>) {
        let wanted = |wanted: bool, token: Option<i32>, name: &str| {
            if wanted && token.is_none() {
                log_warn!("the model asks for a {name} token around its text but has none");
            }
            token.filter(|_| wanted)
        };
        let Specials { bos, eos, sep, .. } = self.specials;
        match self.kind() {
            Kind::None | Kind::Rwkv | Kind::Test => (None, None),
            Kind::WordPiece => (wanted(true, bos, "BOS"), wanted(true, sep, "separator")),
            _ => (wanted(self.adds_bos(), bos, "BOS"), wanted(self.adds_eos(), eos, "EOS")),
        }
    }
}

/// A number of tokens that a vocabulary may have.
fn checked_len(len: usize) -> Result<usize> {
    ensure!(len <= MAX_TOKENS, "a vocabulary of {len} tokens is beyond the limit of {MAX_TOKENS}");
    Ok(len)
}
