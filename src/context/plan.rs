//! Lists what a call has to compute: the tokens of its batch, and before them those that the memory has lost track of.

use std::ops::Range;
use std::sync::Arc;

use super::batch::{Batch, Entry};
use crate::adapter::Adapters;
use crate::error::Result;
use crate::memory::{
    CHECKPOINT_SPACING, Cells, Content, Ledger, MAX_SEQUENCES, MemoryLayout, PositionAxes, RopeFactors,
    SequenceSet, Sight, SnapshotRole, Step, StepOrigin, Token, text_position,
};
use crate::os::grow::Grow;
use crate::os::memory::claim;

/// A prompt's checkpoint lies this many tokens before its end, since a chat template words the start of an answer
/// differently once it is history. That of a fork lies as far before it, since questions may begin alike.
const MARGIN: usize = 8;

/// Up to this many tokens with outputs are taken for a guess at the next ones, most of which may be removed again.
const LONGEST_DRAFT: usize = 64;

/// Holds scratch space, so that planning allocates nothing.
#[derive(Default)]
pub struct StepPlan {
    pub steps: Vec<Step>,
    /// The sequences whose windows are made anew, each with the index of the first token that is replayed.
    pub rebuilt: Vec<(usize, usize)>,
    /// By sequence.
    shares: Vec<Share>,
}

/// What a batch holds for one sequence.
#[derive(Clone, Copy, Default)]
struct Share {
    first_entry: usize,
    tokens: usize,
    /// Counted in the sequence's own tokens, as is `listed`.
    first_output: Option<usize>,
    listed: usize,
    has_backlog: bool,
}

impl Share {
    /// Before which of the tokens the sequence is likeliest to be cut off.
    fn checkpoint(&self) -> Option<(usize, SnapshotRole)> {
        match self.first_output.map(|first| (first, self.tokens - first)) {
            Some((first, 2..=LONGEST_DRAFT)) => Some((first + 1, SnapshotRole::Checkpoint)),
            Some(_) if self.tokens > 1 => Some((self.tokens.saturating_sub(MARGIN), SnapshotRole::PromptEnd)),
            _ => self.has_backlog.then_some((0, SnapshotRole::Checkpoint)),
        }
    }
}

/// The memory that a plan is for, and the adapters that are in use.
#[derive(Clone, Copy)]
pub struct PlanTarget<'a> {
    pub layout: &'a MemoryLayout,
    pub ledger: &'a Ledger,
    pub adapters: &'a Arc<Adapters>,
}

impl StepPlan {
    /// For a batch that has been checked. `short` are the sequences with LongRoPE's short factors.
    pub fn for_batch(
        &mut self,
        batch: &Batch,
        causal: bool,
        short: SequenceSet,
        target: PlanTarget,
    ) -> Result<()> {
        let entries = batch.entries();
        self.clear();
        let sequences = batch.sequences();
        self.count(sequences, entries);
        for sequence in sequences.iter() {
            let listed = self.steps.len();
            self.add_backlog(sequence, entries[self.shares[sequence].first_entry].position[0], target)?;
            if target.layout.long_rope.is_some() {
                let (cells, factors) = (target.ledger.cells(), RopeFactors::of(sequence, short));
                self.add_replay(
                    sequence,
                    cells.first_without(sequence, factors)..cells.sequence(sequence).len(),
                    target,
                )?;
            }
            self.shares[sequence].has_backlog = self.steps.len() > listed;
        }
        self.add_batch(batch, causal, target)?;
        self.steps.iter_mut().for_each(|step| step.token.factors = RopeFactors::of(step.sequence(), short));

        // A recurrent layer takes each sequence's tokens in one run.
        if target.layout.recurrent.is_some() && entries.iter().all(|entry| entry.sequences.len() == 1) {
            let turn = |step: &Step| self.shares[step.sequence()].first_entry;
            if !self.steps.is_sorted_by_key(turn) {
                self.steps.sort_by_key(turn);
            }
        }
        Ok(())
    }

    /// Brings sequences up to date. A window that cannot be is left as it is.
    pub fn for_backlogs(&mut self, sequences: SequenceSet, target: PlanTarget) -> Result<()> {
        self.clear();
        for sequence in sequences.iter() {
            let Some((_, last)) = target.ledger.cells().bounds(sequence) else { continue };
            let has_state =
                target.ledger.reached(sequence)? == target.ledger.cells().sequence(sequence).len();
            self.add_backlog(sequence, last + 1, target)
                .or_else(|error| if has_state { Ok(()) } else { Err(error) })?;
        }
        Ok(())
    }

    /// The sequences that go on from the window and the state that they have.
    pub fn continued(&self) -> SequenceSet {
        let mut sequences =
            self.steps.iter().fold(SequenceSet::default(), |all, step| all.union(step.token.owners));
        self.rebuilt.iter().for_each(|&(sequence, _)| sequences.remove(sequence));
        sequences
    }

    /// Lets go of the embeddings and adapters that the steps hold.
    pub fn clear(&mut self) {
        self.steps.clear();
        self.rebuilt.clear();
    }

    fn count(&mut self, sequences: SequenceSet, entries: &[Entry]) {
        self.shares.resize(MAX_SEQUENCES, Share::default());
        sequences.iter().for_each(|sequence| self.shares[sequence] = Share::default());
        for (index, entry) in entries.iter().enumerate() {
            for sequence in entry.sequences.iter() {
                let share = &mut self.shares[sequence];
                share.first_entry = if share.tokens == 0 { index } else { share.first_entry };
                share.first_output = share.first_output.or(entry.output.then_some(share.tokens));
                share.tokens += 1;
            }
        }
    }

    fn add_backlog(&mut self, sequence: usize, next: i32, target: PlanTarget) -> Result<()> {
        let backlog = target.ledger.backlog(sequence, next)?;
        if backlog.rebuilds_window {
            self.rebuilt.push((sequence, backlog.tokens.start));
        }
        self.add_replay(sequence, backlog.tokens, target)
    }

    fn add_replay(&mut self, sequence: usize, tokens: Range<usize>, target: PlanTarget) -> Result<()> {
        self.steps.make_room(tokens.len(), "the batch")?;
        let (cells, fork) =
            (target.ledger.cells(), (tokens.len() > 2 * CHECKPOINT_SPACING).then(|| tokens.end - MARGIN));
        let (list, owners, mut block_end) = (cells.sequence(sequence), SequenceSet::of(sequence), 0);
        for index in tokens {
            let token = cells.get(list[index]);
            if token.sight != Sight::Causal && block_end <= index {
                let rest =
                    list[index + 1..].iter().take_while(|&&cell| cells.get(cell).sight == Sight::InBlock);
                block_end = index + 1 + rest.count();
            }
            let limit = if token.sight == Sight::Causal { list.len() } else { block_end };
            let adapters = token.adapters.clone().or_else(|| Some(Arc::clone(target.adapters)));
            let token = Token { owners, adapters, ..token.clone() };
            let checkpoint = (fork == Some(index)).then_some(SnapshotRole::Fork);
            self.steps.push(Step { token, origin: StepOrigin::Replay { index, limit }, checkpoint });
        }
        Ok(())
    }

    fn add_batch(
        &mut self,
        batch: &Batch,
        causal: bool,
        PlanTarget { layout, adapters, .. }: PlanTarget,
    ) -> Result<()> {
        self.steps.make_room(batch.entries().len(), "the batch")?;
        let _claim =
            claim(if layout.replays() { batch.embedding_bytes() } else { 0 }, "the batch's embeddings")?;
        let mut begun = SequenceSet::default();
        for (index, entry) in batch.entries().iter().enumerate() {
            let has_axes = entry.token.is_none() && layout.position_axes == PositionAxes::Four;
            let token = Token {
                place: if has_axes { entry.position } else { text_position(entry.position[0]) },
                owners: entry.sequences,
                content: match (entry.token, entry.embedding) {
                    (Some(id), _) => Content::Id(id),
                    (None, Some(row)) if layout.replays() => Content::Embedding(batch.row(row).into()),
                    _ => Content::Unknown,
                },
                sight: match (causal, begun.intersection(entry.sequences).is_empty()) {
                    (true, _) => Sight::Causal,
                    (false, true) => Sight::StartOfBlock,
                    (false, false) => Sight::InBlock,
                },
                factors: RopeFactors::default(),
                adapters: layout.replays().then(|| Arc::clone(adapters)),
            };
            let share = self.shares[entry.first_sequence()];
            let checkpoint =
                share.checkpoint().and_then(|(before, role)| (before == share.listed).then_some(role));
            entry.sequences.iter().for_each(|sequence| self.shares[sequence].listed += 1);
            begun = begun.union(entry.sequences);
            self.steps.push(Step { token, origin: StepOrigin::Batch(index), checkpoint });
        }
        Ok(())
    }
}

/// The sequences of a batch that stay within `longest` positions. Those that share a token go together.
pub fn short_sequences(batch: &Batch, longest: usize, cells: &Cells) -> SequenceSet {
    let mut long: SequenceSet =
        batch.sequences().iter().filter(|&sequence| !cells.may_be_short(sequence)).collect();
    loop {
        let grown = batch.entries().iter().fold(long, |long, entry| {
            let is_long =
                entry.position[0] as usize >= longest || !long.intersection(entry.sequences).is_empty();
            if is_long { long.union(entry.sequences) } else { long }
        });
        if std::mem::replace(&mut long, grown) == grown {
            return batch.sequences().iter().filter(|&sequence| !long.contains(sequence)).collect();
        }
    }
}
