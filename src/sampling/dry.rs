//! "Don't repeat yourself": lowers the logit of a token that would lengthen a repetition of earlier text.

use std::collections::hash_map::Entry;
use std::ffi::CStr;
use std::sync::Arc;

use foldhash::HashMap;

use super::candidates::SparseEdit;
use super::history::History;
use super::{Candidates, Idle, LogitRow, PURPOSE, RowOutcome, Sampler};
use crate::error::Result;
use crate::os::grow;
use crate::vocab::Vocab;

const MAX_BREAKERS: usize = 64;
const MAX_BREAKER_BYTES: usize = 40;
const MAX_TAIL_TOKENS: usize = 20;

#[derive(Clone, Copy)]
pub struct DryOptions {
    pub multiplier: f32,
    /// The penalty grows by this factor with each repeated token.
    pub base: f32,
    /// Shorter repetitions go free.
    pub allowed_length: i32,
    /// How many of the latest tokens count.
    pub last_n: usize,
}

/// `breakers` scans the vocabulary, so it is called only if the options turn the sampler on.
pub fn dry(options: DryOptions, breakers: impl FnOnce() -> Result<Breakers>) -> Result<Box<dyn Sampler>> {
    if options.multiplier != 0.0 && options.base >= 1.0 && options.last_n > 0 {
        Ok(Box::new(Dry { options, breakers: Arc::new(breakers()?), history: History::new(options.last_n) }))
    } else {
        Ok(Box::new(Idle(c"?dry")))
    }
}

/// Token sequences that no repetition reaches across: for each first token, the tails that may follow it.
#[derive(Default)]
pub struct Breakers(HashMap<i32, Vec<Vec<i32>>>);

impl Breakers {
    pub fn add(&mut self, head: i32, tail: &[i32]) -> Result<()> {
        if self.0.len() == self.0.capacity() {
            let bytes = 2 * self.0.len() * size_of::<(i32, Vec<Vec<i32>>)>();
            grow::reserve(bytes, PURPOSE, || self.0.try_reserve(1))?;
        }
        let tails = self.0.entry(head).or_default();
        if !tails.iter().any(|known| known == tail) {
            tails.push(tail.to_vec());
        }
        Ok(())
    }

    /// Every way in which the vocabulary can start one of `texts`.
    pub fn from_texts(vocab: &Vocab, texts: &[&[u8]]) -> Result<Self> {
        let mut breakers = Self::default();
        let texts = usable_texts(texts);
        if texts.is_empty() {
            return Ok(breakers);
        }
        let mut tails = HashMap::default();
        for token in 0..vocab.len() as i32 {
            let word = vocab.detokenize(&[token], false, true)?;
            for text in texts.iter().filter(|text| word.contains(&text[0])) {
                if word.windows(text.len()).any(|part| part == *text) {
                    breakers.add(token, &[])?;
                    continue;
                }
                for split in (1..text.len()).filter(|&split| word.ends_with(&text[..split])) {
                    let rest = &text[split..];
                    let tail = match tails.entry(rest) {
                        Entry::Occupied(known) => known.into_mut(),
                        Entry::Vacant(new) => new.insert(vocab.tokenize(rest, false, false)?),
                    };
                    breakers.add(token, &tail[..tail.len().min(MAX_TAIL_TOKENS)])?;
                }
            }
        }
        Ok(breakers)
    }

    fn tails(&self, head: i32) -> impl Iterator<Item = &Vec<i32>> {
        self.0.get(&head).into_iter().flatten()
    }

    /// How many tokens have come since the end of the breaker that started last.
    fn tokens_since(&self, newest_first: &[i32]) -> usize {
        let since = newest_first.iter().enumerate().find_map(|(age, &head)| {
            let followers = newest_first[..age].iter().rev();
            let matching = self.tails(head).filter(|tail| followers.clone().take(tail.len()).eq(*tail));
            matching.map(|tail| age - tail.len()).min()
        });
        since.unwrap_or(newest_first.len())
    }
}

fn usable_texts<'a>(texts: &[&'a [u8]]) -> Vec<&'a [u8]> {
    let mut usable = Vec::new();
    for (index, text) in texts.iter().enumerate() {
        if text.len() > MAX_BREAKER_BYTES {
            log_warn!("libllama-rs: DRY breaker {index} is cut to {MAX_BREAKER_BYTES} bytes");
        }
        let text = &text[..text.len().min(MAX_BREAKER_BYTES)];
        if text.is_empty() {
            log_warn!("libllama-rs: DRY breaker {index} is empty and has no effect");
        } else if !usable.contains(&text) {
            if usable.len() == MAX_BREAKERS {
                log_warn!("libllama-rs: only the first {MAX_BREAKERS} distinct DRY breakers are used");
                break;
            }
            usable.push(text);
        }
    }
    usable
}

/// The Z-function: for each offset but 0, how long `tokens[offset..]` agrees with `tokens`.
fn agreement_lengths(tokens: &[i32]) -> Vec<usize> {
    let mut lengths = vec![0; tokens.len()];
    let mut furthest = 0..0;
    for offset in 1..tokens.len() {
        let known = lengths[offset - furthest.start].min(furthest.end.saturating_sub(offset));
        let more = tokens[offset + known..].iter().zip(&tokens[known..]).take_while(|(a, b)| a == b).count();
        lengths[offset] = known + more;
        if offset + lengths[offset] > furthest.end {
            furthest = offset..offset + lengths[offset];
        }
    }
    lengths
}

#[derive(Clone)]
struct Dry {
    options: DryOptions,
    breakers: Arc<Breakers>,
    history: History,
}

impl Dry {
    /// For each token that would go on with a repetition, by how much the longest one is over the allowance.
    /// `None` while the text since the last breaker is too short to have any.
    fn excesses(&mut self) -> Option<HashMap<i32, i64>> {
        let allowed = i64::from(self.options.allowed_length);
        let tokens = self.history.newest_first();
        let reach = self.breakers.tokens_since(tokens);
        if tokens.len() as i64 <= allowed || (reach as i64) < allowed {
            return None;
        }
        let mut excesses = HashMap::default();
        for (&follower, &length) in tokens.iter().zip(agreement_lengths(tokens).iter().skip(1)) {
            let excess = length.min(reach) as i64 - allowed;
            if excess >= 0 && !self.breakers.tails(follower).any(Vec::is_empty) {
                let longest = excesses.entry(follower).or_default();
                *longest = excess.max(*longest);
            }
        }
        Some(excesses)
    }

    /// Returns whether there was enough text to look at.
    fn penalize(&mut self, logits: &mut impl SparseEdit) -> bool {
        let Some(excesses) = self.excesses() else { return false };
        let DryOptions { multiplier, base, .. } = self.options;
        // The highest power of the base that an f32 holds.
        let cap = if base > 1.000_001 { (f32::MAX.ln() / base.ln()) as i64 } else { 0 };
        logits.edit(&excesses, |logit, excess| {
            let exponent = if cap > 0 { excess.min(cap) } else { excess };
            logit - (f64::from(multiplier) * f64::from(base).powf(exponent as f64)) as f32
        });
        true
    }
}

impl Sampler for Dry {
    fn name(&self) -> &'static CStr {
        c"dry"
    }

    fn apply(&mut self, candidates: &mut Candidates) -> Result<()> {
        if self.penalize(candidates) {
            candidates.sorted = false;
        }
        Ok(())
    }

    fn apply_to_row(&mut self, row: &mut LogitRow) -> Result<RowOutcome> {
        self.penalize(row);
        Ok(RowOutcome::Whole)
    }

    fn accept(&mut self, token: i32) -> Result<()> {
        self.history.push(token);
        Ok(())
    }

    fn reset(&mut self) {
        self.history.clear();
    }
}
