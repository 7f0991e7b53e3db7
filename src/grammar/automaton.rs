//! The parser's states, numbered as they are first met, with their steps and masks remembered.

use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::closure::{Budget, Closure, Expectation, NO_CALLERS, ParserStacks, StackFrame};
use super::parse::Terminal;
use super::ranges::{RangeSet, Reading};
use super::rules::{CompiledRules, START};
use super::token_set::TokenSet;
use super::utf8::Partial;
use crate::error::Result;

pub type StateId = u32;

/// The state that expects nothing.
pub const DEAD: StateId = 0;

/// How much is remembered beyond what the current text needs. Tests go through many renewals.
const CACHE_BYTES: usize = if cfg!(test) { 64 << 10 } else { 16 << 20 };

/// What a state or a list of callers costs beside its contents.
const ENTRY_BYTES: usize = 96;

/// The characters after the previous edge's, up to `last`, all of which a state treats alike.
#[derive(Clone, Copy)]
struct Edge {
    last: u32,
    target: Option<StateId>,
}

#[derive(Default)]
struct Memo {
    /// Empty until the first step from the state.
    edges: Box<[Edge]>,
    mask: Option<Arc<TokenSet>>,
}

pub struct Automaton {
    rules: Arc<CompiledRules>,
    stacks: ParserStacks,
    states: IndexMap<Box<[Expectation]>, Memo, RandomState>,
    budget: Budget,
    bytes: usize,
    byte_limit: usize,
}

impl Automaton {
    pub fn new(rules: Arc<CompiledRules>) -> Self {
        Self {
            rules,
            stacks: ParserStacks::from_iter([Box::default()]),
            states: IndexMap::from_iter([Default::default()]),
            budget: Budget::FULL,
            bytes: 0,
            byte_limit: CACHE_BYTES,
        }
    }

    pub fn rules(&self) -> &CompiledRules {
        &self.rules
    }

    pub fn refill_budget(&mut self) {
        self.budget = Budget::FULL;
    }

    pub fn start(&mut self) -> Result<StateId> {
        self.close(vec![StackFrame { place: START, callers: NO_CALLERS, count: 0 }])
    }

    fn expectations(&self, state: StateId) -> &[Expectation] {
        self.states.get_index(state as usize).map_or(&[], |(expected, _)| expected)
    }

    /// A state's expectations of the terminals from `first` to `last`.
    fn expecting(&self, state: StateId, first: Terminal, last: Terminal) -> &[Expectation] {
        let all = self.expectations(state);
        let from_first = &all[all.partition_point(|expected| expected.terminal < first)..];
        &from_first[..from_first.partition_point(|expected| expected.terminal <= last)]
    }

    /// A state's expectations of character classes or of token literals, grouped by their set.
    fn by_set(
        &self,
        state: StateId,
        kind: fn(u32) -> Terminal,
    ) -> impl Iterator<Item = (&RangeSet, &[Expectation])> {
        let groups = self.expecting(state, kind(0), kind(u32::MAX)).chunk_by(|a, b| a.terminal == b.terminal);
        groups.filter_map(|group| match group[0].terminal {
            Terminal::Chars(set) | Terminal::Tokens(set) => Some((self.rules.set(set), group)),
            Terminal::Char(_) | Terminal::EndOfText => None,
        })
    }

    pub fn is_final(&self, state: StateId) -> bool {
        self.expectations(state).last().is_some_and(|expected| expected.terminal == Terminal::EndOfText)
    }

    pub fn token_literals(&self, state: StateId) -> impl Iterator<Item = &RangeSet> {
        self.by_set(state, Terminal::Tokens).map(|(set, _)| set)
    }

    /// Whether a token may end in this state with `partial` left over.
    pub fn may_stop(&self, state: StateId, partial: Partial, reading: Reading) -> bool {
        if partial == Partial::NONE {
            return state != DEAD;
        }
        partial.outcomes().is_some_and(|(low, high)| {
            !self.expecting(state, Terminal::Char(low), Terminal::Char(high)).is_empty()
                || self.by_set(state, Terminal::Chars).any(|(set, _)| set.admits_between(low, high, reading))
        })
    }

    /// The state after a character, and the last of the characters from it on that lead there too.
    pub fn step(&mut self, state: StateId, character: u32) -> Result<(StateId, u32)> {
        if self.states[state as usize].edges.is_empty() {
            self.add_edges(state)?;
        }
        let edges = &self.states[state as usize].edges;
        let index = edges.partition_point(|edge| edge.last < character);
        let Edge { last, target } = edges[index];
        if let Some(target) = target {
            return Ok((target, last));
        }

        let exact = self.expecting(state, Terminal::Char(character), Terminal::Char(character));
        let classes = self.by_set(state, Terminal::Chars).filter(|(set, _)| set.contains(character));
        let reached =
            exact.iter().chain(classes.flat_map(|(_, group)| group)).map(|expected| expected.then).collect();
        self.budget.spend(self.expecting(state, Terminal::Chars(0), Terminal::Chars(u32::MAX)).len())?;
        let target = self.close(reached)?;
        self.states[state as usize].edges[index].target = Some(target);
        Ok((target, last))
    }

    /// The state after a token that literals match by its id.
    pub fn step_by_id(&mut self, state: StateId, token: u32) -> Result<StateId> {
        let literals = self.by_set(state, Terminal::Tokens).filter(|(set, _)| set.contains(token));
        self.close(literals.flat_map(|(_, group)| group).map(|expected| expected.then).collect())
    }

    /// The state that goes on with the readings of both.
    pub fn union(&mut self, a: StateId, b: StateId) -> StateId {
        if a == DEAD || b == DEAD {
            return a.max(b);
        }
        let mut expected = [self.expectations(a), self.expectations(b)].concat();
        expected.sort_unstable();
        expected.dedup();
        self.intern(expected)
    }

    /// Without the readings that the start of a character rules out: the end of the text and token literals.
    pub fn text_only(&mut self, state: StateId) -> StateId {
        self.intern(self.expecting(state, Terminal::Char(0), Terminal::Chars(u32::MAX)).to_vec())
    }

    pub fn known_mask(&self, state: StateId) -> Option<Arc<TokenSet>> {
        self.states[state as usize].mask.clone()
    }

    pub fn remember_mask(&mut self, state: StateId, mask: Arc<TokenSet>) {
        self.bytes += mask.bytes();
        self.states[state as usize].mask = Some(mask);
    }

    fn add_edges(&mut self, state: StateId) -> Result<()> {
        let mut lasts = vec![u32::MAX];
        let mut cut_around =
            |(first, last): (u32, u32)| lasts.extend(first.checked_sub(1).into_iter().chain([last]));
        for expected in self.expectations(state) {
            if let Terminal::Char(character) = expected.terminal {
                cut_around((character, character));
            }
        }
        self.by_set(state, Terminal::Chars).flat_map(|(set, _)| set.listed()).copied().for_each(cut_around);
        lasts.sort_unstable();
        lasts.dedup();
        self.budget.spend(lasts.len())?;
        self.bytes += lasts.len() * size_of::<Edge>();
        self.states[state as usize].edges =
            lasts.into_iter().map(|last| Edge { last, target: None }).collect();
        Ok(())
    }

    fn close(&mut self, reached: Vec<StackFrame>) -> Result<StateId> {
        if reached.is_empty() {
            return Ok(DEAD);
        }
        let known = self.stacks.len();
        let expected = Closure::new(&self.rules, &mut self.stacks, &mut self.budget).of(reached);
        self.count_stacks_from(known);
        Ok(self.intern(expected?))
    }

    fn count_stacks_from(&mut self, first: usize) {
        self.bytes +=
            self.stacks[first..].iter().map(|list| ENTRY_BYTES + size_of_val(&**list)).sum::<usize>();
    }

    fn intern(&mut self, expected: Vec<Expectation>) -> StateId {
        if let Some(state) = self.states.get_index_of(&expected[..]) {
            return state as StateId;
        }
        self.bytes += ENTRY_BYTES + size_of_val(&expected[..]);
        self.states.insert_full(expected.into(), Memo::default()).0 as StateId
    }

    /// Once this one is over its limit: an automaton that knows only the states `kept`, and their numbers in it.
    pub fn renewed<const N: usize>(&self, kept: [StateId; N]) -> Option<(Self, [StateId; N])> {
        if self.bytes <= self.byte_limit {
            return None;
        }
        let mut is_live = vec![false; self.stacks.len()];
        for expected in kept.iter().flat_map(|&state| self.expectations(state)) {
            is_live[expected.then.callers as usize] = true;
        }
        for (index, list) in self.stacks.iter().enumerate().rev() {
            if is_live[index] {
                list.iter().for_each(|frame| is_live[frame.callers as usize] = true);
            }
        }

        // Lists keep their order, so whatever was sorted stays sorted.
        let mut fresh = Self::new(Arc::clone(&self.rules));
        let mut new_ids = vec![NO_CALLERS; self.stacks.len()];
        let moved = |frame: StackFrame, new_ids: &[u32]| StackFrame {
            callers: new_ids[frame.callers as usize],
            ..frame
        };
        for (index, list) in self.stacks.iter().enumerate().filter(|&(index, _)| is_live[index]) {
            let list = list.iter().map(|&frame| moved(frame, &new_ids)).collect();
            new_ids[index] = fresh.stacks.insert_full(list).0 as u32;
        }
        fresh.count_stacks_from(0);
        let states = kept.map(|state| {
            let expected = self.expectations(state).iter();
            fresh
                .intern(expected.map(|&old| Expectation { then: moved(old.then, &new_ids), ..old }).collect())
        });
        // Room in proportion to what was copied keeps the total cost of copying linear.
        fresh.byte_limit = 2 * fresh.bytes + CACHE_BYTES;
        Some((fresh, states))
    }
}
