//! The parser's one move: from places just reached to every terminal that can come next.
//!
//! All readings of the text advance together and share their stacks. Everyone who calls a rule at the same point
//! in the text is gathered in one list of callers, so an ambiguous grammar costs polynomial time, never
//! exponential. Equal lists get one id, so the same situation gives the same state wherever it arises.

use std::collections::BinaryHeap;

use foldhash::HashSet;
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::parse::{GrammarSymbol, Terminal, UNBOUNDED};
use super::rules::{CompiledRules, RETURN, RuleStep, StepIndex};
use crate::error::Result;
use crate::os::grow::ensure_room;

/// An index into [`ParserStacks`].
pub type CallersId = u32;

/// Lists of the frames that go on when a rule returns. Each refers only to lists before it.
pub type ParserStacks = IndexSet<Box<[StackFrame]>, RandomState>;

/// The empty list, which every [`ParserStacks`] starts with.
pub const NO_CALLERS: CallersId = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackFrame {
    pub place: StepIndex,
    pub callers: CallersId,
    /// How often the element at `place` has matched.
    pub count: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Expectation {
    pub terminal: Terminal,
    pub then: StackFrame,
}

/// The work that one call may still do. Each unit stores a few bytes at most, so this bounds memory too.
pub struct Budget(usize);

impl Budget {
    pub const FULL: Self = Self(1 << 24);
    /// Memory is asked for each time this many more units have been spent.
    const STRIDE: usize = 1 << 18;

    pub fn spend(&mut self, units: usize) -> Result<()> {
        let (before, left) = (self.0, self.0.checked_sub(units));
        self.0 = left
            .ok_or_else(|| unsupported!("the grammar is too ambiguous here: over {} steps", Self::FULL.0))?;
        if before.div_ceil(Self::STRIDE) != self.0.div_ceil(Self::STRIDE) {
            // Every list that the work so far has filled may be about to double.
            ensure_room(2 * (Self::FULL.0 - self.0) * size_of::<Expectation>(), "following the grammar")?;
        }
        Ok(())
    }
}

pub struct Closure<'a> {
    rules: &'a CompiledRules,
    stacks: &'a mut ParserStacks,
    budget: &'a mut Budget,
    expected: Vec<Expectation>,
    /// Rules to enter, each with a frame to return to. The highest comes out first, when all its callers are in.
    calls: BinaryHeap<(u32, StackFrame)>,
}

impl<'a> Closure<'a> {
    pub fn new(rules: &'a CompiledRules, stacks: &'a mut ParserStacks, budget: &'a mut Budget) -> Self {
        Self { rules, stacks, budget, expected: Vec::new(), calls: BinaryHeap::new() }
    }

    /// The result is sorted and holds nothing twice.
    pub fn of(mut self, reached: Vec<StackFrame>) -> Result<Vec<Expectation>> {
        self.resume(reached)?;
        while let Some(&(rule, _)) = self.calls.peek() {
            let callers = self.gather_callers(rule)?;
            self.enter(rule, callers)?;
        }
        self.expected.sort_unstable();
        self.expected.dedup_by(|later, kept| {
            later.terminal == kept.terminal && absorb(self.rules, &mut kept.then, later.then)
        });
        Ok(self.expected)
    }

    /// Follows rules that have read something onward, and back into their callers where they can end.
    fn resume(&mut self, mut frames: Vec<StackFrame>) -> Result<()> {
        let mut seen = HashSet::default();
        while let Some(frame) = frames.pop() {
            self.budget.spend(1)?;
            if !seen.insert(frame) {
                continue;
            }
            if frame.place == RETURN {
                frames.extend_from_slice(&self.stacks[frame.callers as usize]);
            } else {
                frames.extend(self.expect(frame));
            }
        }
        Ok(())
    }

    /// Starts a rule's alternatives. If one is empty, the callers have already stepped over the rule.
    fn enter(&mut self, rule: u32, callers: CallersId) -> Result<()> {
        for &place in &self.rules.alternatives[rule as usize] {
            let mut next = Some(StackFrame { place, callers, count: 0 });
            while let Some(frame) = next.filter(|frame| frame.place != RETURN) {
                self.budget.spend(1)?;
                next = self.expect(frame);
            }
        }
        // Any call of the rule to itself ends its alternative, so it would return to the same callers.
        while self.calls.peek().is_some_and(|&(callee, _)| callee == rule) {
            self.calls.pop();
        }
        Ok(())
    }

    /// Notes what the frame's element needs, and returns the frame after it if it has matched often enough.
    fn expect(&mut self, frame: StackFrame) -> Option<StackFrame> {
        let RuleStep { element, next } = self.rules.steps[frame.place as usize];
        let past = StackFrame { place: next, count: 0, ..frame };
        let then = match element.max {
            // Counting stops at the minimum, or the states would never repeat.
            UNBOUNDED => StackFrame { count: element.min.min(frame.count + 1), ..frame },
            max if frame.count + 1 < max => StackFrame { count: frame.count + 1, ..frame },
            _ => past,
        };
        match element.symbol {
            GrammarSymbol::Terminal(terminal) => self.expected.push(Expectation { terminal, then }),
            GrammarSymbol::Rule(rule) => self.calls.push((rule, then)),
        }
        (frame.count >= element.min).then_some(past)
    }

    fn gather_callers(&mut self, rule: u32) -> Result<CallersId> {
        let mut direct = Vec::new();
        while let Some(&(_, frame)) = self.calls.peek().filter(|&&(callee, _)| callee == rule) {
            self.calls.pop();
            direct.push(frame);
        }
        direct.dedup();

        // A caller with nothing left to do is replaced by its own callers, so right recursion needs no stack.
        if let [StackFrame { place: RETURN, callers, .. }] = direct[..] {
            return Ok(callers);
        }
        let mut callers = Vec::new();
        for frame in &direct {
            let frames = match frame.place {
                RETURN => &self.stacks[frame.callers as usize],
                _ => std::slice::from_ref(frame),
            };
            self.budget.spend(frames.len())?;
            callers.extend_from_slice(frames);
        }
        callers.sort_unstable();
        callers.dedup_by(|later, kept| absorb(self.rules, kept, *later));
        Ok(self.stacks.insert_full(callers.into()).0 as CallersId)
    }
}

/// Merges two frames, in sorted order, if they differ only in a count and one can do all that the other can.
fn absorb(rules: &CompiledRules, kept: &mut StackFrame, later: StackFrame) -> bool {
    if (kept.place, kept.callers) != (later.place, later.callers) {
        return false;
    }
    if kept.count == later.count {
        return true;
    }
    let element = rules.steps[kept.place as usize].element;
    if element.max == UNBOUNDED {
        *kept = later;
        return true;
    }
    kept.count >= element.min
}
