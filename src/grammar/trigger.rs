//! Lazy grammars: watching the text for the point at which the grammar takes over.

use std::ops::Range;
use std::sync::Arc;

use super::pattern::Pattern;
use crate::error::{Result, Within};

pub struct Triggers {
    patterns: Vec<Pattern>,
    tokens: Vec<i32>,
}

impl Triggers {
    pub fn new(patterns: &[&[u8]], tokens: &[i32]) -> Result<Self> {
        let compile = |(index, pattern): (usize, &&[u8])| {
            Pattern::new(pattern).within(|| format!("trigger pattern {index}"))
        };
        Ok(Self {
            patterns: patterns.iter().enumerate().map(compile).collect::<Result<_>>()?,
            tokens: tokens.to_vec(),
        })
    }
}

/// Tokens, each with as much of its text as the grammar is to read.
pub type Replay = Vec<(i32, Vec<u8>)>;

/// The text so far, while no trigger has fired.
#[derive(Clone)]
pub struct Watch {
    triggers: Arc<Triggers>,
    /// One character for each byte, as [`Pattern`] needs it.
    text: String,
    /// Each token and where its text starts.
    tokens: Vec<(i32, usize)>,
    /// For each pattern, where its prefix occurs. Only these places are tried, so old text is not searched again.
    sightings: Vec<Vec<usize>>,
}

impl Watch {
    pub fn new(triggers: Arc<Triggers>) -> Self {
        let sightings = vec![Vec::new(); triggers.patterns.len()];
        Self { triggers, text: String::new(), tokens: Vec::new(), sightings }
    }

    /// Adds a token. If that fires a trigger, returns what the grammar must catch up with.
    pub fn push(&mut self, token: i32, piece: &[u8]) -> Option<Replay> {
        self.tokens.push((token, self.text.len()));
        if self.triggers.tokens.contains(&token) {
            return Some(vec![(token, piece.to_vec())]);
        }
        for &byte in piece {
            self.text.push(char::from(byte));
            for (pattern, sightings) in self.triggers.patterns.iter().zip(&mut self.sightings) {
                if !pattern.prefix.is_empty() && self.text.ends_with(&pattern.prefix) {
                    sightings.push(self.text.len() - pattern.prefix.len());
                }
            }
        }
        let start = self.triggers.patterns.iter().zip(&self.sightings).find_map(|(pattern, sightings)| {
            let origins = if pattern.prefix.is_empty() { &[0] } else { &sightings[..] };
            origins.iter().find_map(|&origin| Some(origin + pattern.find(&self.text[origin..])?))
        })?;
        Some(self.replay_from(start))
    }

    /// Undoes the latest [`Self::push`].
    pub fn take_back(&mut self) {
        let Some((_, start)) = self.tokens.pop() else { return };
        self.text.truncate(start);
        for (pattern, sightings) in self.triggers.patterns.iter().zip(&mut self.sightings) {
            sightings.retain(|sighting| sighting + pattern.prefix.len() <= start);
        }
    }

    fn replay_from(&self, from: usize) -> Replay {
        let ends = self.tokens.iter().skip(1).map(|&(_, start)| start).chain([self.text.len()]);
        let spans = self.tokens.iter().zip(ends).map(|(&(token, start), end)| (token, start.max(from)..end));
        let bytes = |span: Range<usize>| self.text[span].chars().map(|byte| byte as u8);
        spans
            .filter(|(_, span)| !span.is_empty())
            .map(|(token, span)| (token, bytes(span).collect()))
            .collect()
    }
}
