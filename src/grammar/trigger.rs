//! Lazy grammars: watching the text for the point at which the grammar takes over.

use std::ops::Range;
use std::sync::Arc;

use super::pattern::TriggerPattern;
use super::scout::Scout;
use crate::error::{Result, Within};
use crate::os::grow::{Grow, try_collect};

const MAX_PATTERNS: usize = 4096;

pub struct Triggers {
    patterns: Vec<TriggerPattern>,
    tokens: Vec<i32>,
}

impl Triggers {
    pub fn new(patterns: &[&[u8]], tokens: &[i32]) -> Result<Self> {
        let count = patterns.len();
        ensure!(count <= MAX_PATTERNS, "there are {count} trigger patterns, and the limit is {MAX_PATTERNS}");
        let compile = |(index, pattern): (usize, &&[u8])| {
            TriggerPattern::new(pattern).within(|| format!("trigger pattern {index}"))
        };
        Ok(Self {
            patterns: patterns.iter().enumerate().map(compile).collect::<Result<_>>()?,
            tokens: try_collect(tokens.iter().copied(), "trigger tokens")?,
        })
    }
}

/// Tokens, each with as much of its text as the grammar is to read.
pub type Replay = Vec<(i32, Vec<u8>)>;

/// The text so far, while no trigger has fired.
#[derive(Clone)]
pub struct TriggerWatch {
    triggers: Arc<Triggers>,
    /// One character for each byte, as [`TriggerPattern`] needs it.
    text: String,
    /// Each token and where its text starts.
    tokens: Vec<(i32, usize)>,
    /// For each pattern, where its prefix occurs. Only these places are tried, so old text is not searched again.
    sightings: Vec<Vec<usize>>,
    /// Each pattern's scout, now and before the latest token.
    scouts: Vec<Option<Scout>>,
    earlier_scouts: Vec<Option<Scout>>,
}

impl TriggerWatch {
    pub fn new(triggers: Arc<Triggers>) -> Self {
        let sightings = vec![Vec::new(); triggers.patterns.len()];
        let scouts = triggers.patterns.iter().map(|pattern| pattern.scout.clone()).collect();
        Self {
            triggers,
            text: String::new(),
            tokens: Vec::new(),
            sightings,
            scouts,
            earlier_scouts: Vec::new(),
        }
    }

    /// Adds a token. If that fires a trigger, returns what the grammar must catch up with.
    pub fn push(&mut self, token: i32, piece: &[u8]) -> Result<Option<Replay>> {
        let known = self.text.len();
        self.tokens.try_push((token, known), "the text before a grammar's trigger")?;
        self.earlier_scouts.clone_from(&self.scouts);
        if self.triggers.tokens.contains(&token) {
            return Ok(Some(vec![(token, piece.to_vec())]));
        }
        for &byte in piece {
            self.text.push(char::from(byte));
            for (pattern, sightings) in self.triggers.patterns.iter().zip(&mut self.sightings) {
                if !pattern.prefix.is_empty() && self.text.ends_with(&pattern.prefix) {
                    sightings.push(self.text.len() - pattern.prefix.len());
                }
            }
        }
        let mut searches = self.triggers.patterns.iter().zip(&self.sightings).zip(&mut self.scouts);
        let start = searches.find_map(|((pattern, sightings), scout)| {
            if scout.as_mut().is_some_and(|scout| !scout.finds_match(&self.text.as_bytes()[known..])) {
                return None;
            }
            let origins = if pattern.prefix.is_empty() { &[0] } else { &sightings[..] };
            origins.iter().find_map(|&origin| Some(origin + pattern.find(&self.text[origin..])?))
        });
        Ok(start.map(|start| self.replay_from(start)))
    }

    /// Undoes the latest [`Self::push`].
    pub fn take_back(&mut self) {
        let Some((_, start)) = self.tokens.pop() else { return };
        self.text.truncate(start);
        std::mem::swap(&mut self.scouts, &mut self.earlier_scouts);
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
