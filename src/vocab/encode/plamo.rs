//! PLaMo 2 and 3: the cut with the highest score, found from the end, with bytes for unknown characters.

use super::Session;
use crate::error::Result;
use crate::os::grow::try_collect;
use crate::vocab::settings::{VocabKind, VocabSettings};
use crate::vocab::split::{self, SplitStage, patterns};
use crate::vocab::tokens::{Attributes, VocabTokens};
use crate::vocab::trie::ByteTrie;
use crate::vocab::{TOKENIZING, bytes, unicode};

/// Scores are compared as whole multiples of the inverse of this.
const SCORE_SCALE: f64 = 1e4;
const UNKNOWN_SCORE: i64 = -10_000_000;
/// Tokens that score this or less are never chosen.
const FORBIDDEN_SCORE: i64 = 2 * UNKNOWN_SCORE;

/// No token of PLaMo 3 crosses the edges of these.
const SEGMENTS: &[SplitStage] = &[patterns::plamo_tags, patterns::plamo_repeats];
/// PLaMo 3 cuts at this character and drops it.
const BOUNDARY: char = '\u{EE00}';

pub struct Plamo {
    pieces: ByteTrie,
    byte_tokens: Vec<i32>,
    is_version_3: bool,
}

/// The best way from a position to the end.
#[derive(Clone, Copy)]
struct PlamoStep {
    score: i64,
    len: usize,
    token: Option<i32>,
}

impl Plamo {
    pub fn new(settings: &VocabSettings, tokens: &VocabTokens) -> Result<Self> {
        let byte_token =
            |name| tokens.find(&name).ok_or_else(|| invalid!("the vocabulary lacks the token {name}"));
        let is_piece = |&(id, _): &(i32, _)| {
            !tokens.attributes(id).contains(Attributes::BYTE)
                && tokens.score(id).is_finite()
                && scaled_score(id, tokens) > FORBIDDEN_SCORE
        };
        Ok(Self {
            pieces: ByteTrie::new(tokens.iter().filter(is_piece))?,
            byte_tokens: (0..=255).map(bytes::byte_name).map(byte_token).collect::<Result<_>>()?,
            is_version_3: settings.kind == VocabKind::Plamo3,
        })
    }

    pub fn encode(&self, text: &[u8], session: &mut Session) -> Result<()> {
        if !self.is_version_3 {
            let text = text.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(text);
            return self.encode_segment(unicode::code_points(text), session);
        }
        split::try_run(SEGMENTS, &try_collect(unicode::chars(text), TOKENIZING)?, |segment| {
            let mut parts = segment.split(|char| char.is(BOUNDARY));
            parts.try_for_each(|part| self.encode_segment(part.iter().map(|char| char.code), session))
        })
    }

    fn encode_segment(&self, codes: impl Iterator<Item = u32>, session: &mut Session) -> Result<()> {
        let text = try_collect(codes.flat_map(unicode::utf8), TOKENIZING)?;
        // `None` inside a character.
        let mut steps = try_collect(std::iter::repeat_n(None, text.len() + 1), TOKENIZING)?;
        steps[text.len()] = Some(PlamoStep { score: 0, len: 0, token: None });
        for at in (0..text.len()).rev() {
            let Some((_, char_len)) = unicode::decode_first(&text[at..]) else { continue };
            let step = |token, len: usize, gain| {
                Some(PlamoStep { score: steps[at + len]?.score + gain, len, token })
            };
            let pieces = self.pieces.prefixes(&text[at..]).filter(|&(id, _)| session.allows(id));
            let known = pieces.filter_map(|(id, len)| step(Some(id), len, scaled_score(id, session.tokens)));
            // Of equals the last wins, which is the longest.
            steps[at] =
                step(None, char_len, UNKNOWN_SCORE).into_iter().chain(known).max_by_key(|step| step.score);
        }
        let mut at = 0;
        while let Some(PlamoStep { len: len @ 1.., token, .. }) = steps[at] {
            match token {
                Some(token) => session.push(Some(token))?,
                None => session
                    .extend(text[at..at + len].iter().map(|&byte| self.byte_tokens[usize::from(byte)]))?,
            }
            at += len;
        }
        Ok(())
    }
}

fn scaled_score(token: i32, tokens: &VocabTokens) -> i64 {
    // Narrowed so that no sum can overflow.
    i64::from((f64::from(tokens.score(token)) * SCORE_SCALE).round() as i32)
}
