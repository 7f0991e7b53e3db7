//! Restores the memory, or one sequence of it, in two steps: all of a state is checked before anything is replaced.

use std::io::{Read, Seek};
use std::sync::Arc;

use super::appendix::{Appendix, KeptSlots};
use super::cache::{SavedCache, check_fit};
use super::recurrent::{self, SavedState};
use super::rows::RowTarget;
use super::{Reader, Scope, appendix};
use crate::error::{Result, Within};
use crate::memory::cells::PURPOSE;
use crate::memory::recurrent::{Snapshot, SnapshotRole};
use crate::memory::{
    ALL_POSITIONS, Cells, Content, Ledger, MAX_SEQUENCES, Memory, MemoryLayout, PositionAxes, SequenceSet,
    Stores, SwaLayout, Token, sequence_index, text_position,
};
use crate::os::grow::{Grow, try_collect};

/// A state that has been checked against a memory's layout. Its keys and values are still in the source.
pub struct Image {
    scope: Scope,
    full: SavedCache,
    swa: SavedCache,
    states: Vec<SavedState>,
    appendix: Option<Appendix>,
}

/// Whether the tokens that a file begins with are taken for the inputs of its `count` cells. `llama-completion`
/// saves before it decodes the last one.
pub(super) fn names_tokens(
    tokens: &[i32],
    count: usize,
    owners: SequenceSet,
    layout: &MemoryLayout,
    scope: Scope,
) -> bool {
    let has_use = layout.position_axes == PositionAxes::One && (layout.replays() || layout.swa.is_some());
    has_use
        && (count..=count + 1).contains(&tokens.len())
        && owners.len() == 1
        && tokens.iter().all(|&id| scope.is_token(id))
}

/// How many inputs a reader expects for these saved tokens. Without a KV cache it knows only the last position.
pub(super) fn implied_count<'a>(
    tokens: impl ExactSizeIterator<Item = &'a Token>,
    layout: &MemoryLayout,
) -> usize {
    if layout.has_kv() {
        tokens.len()
    } else {
        tokens.map(|token| token.position() as usize + 1).max().unwrap_or(0)
    }
}

impl Image {
    /// Leaves the reader at the end of the state.
    pub fn parse(
        reader: &mut Reader<impl Read + Seek>,
        layout: &MemoryLayout,
        mut scope: Scope,
    ) -> Result<Self> {
        // Without a KV cache, the part is the whole.
        scope.partial &= layout.has_kv();
        let mut cache = |shape: Option<_>| {
            shape.map_or_else(
                || Ok(SavedCache::default()),
                |shape| SavedCache::parse(reader, shape, layout, scope),
            )
        };
        let mut full = cache((!scope.partial && layout.has_kv()).then_some(&layout.full))?;
        let window = cache(layout.swa.as_ref().map(|window| &window.shape))?;
        let shape = layout.recurrent.as_ref();
        let states = shape.map_or(Ok(Vec::new()), |shape| recurrent::parse(reader, shape))?;
        if !layout.has_kv() {
            // Unless more is told, a sequence is just its last token.
            let owners = |state: &SavedState| scope.sequence.map_or(state.owners, SequenceSet::of);
            let last = |state: &SavedState| Token {
                place: text_position(state.position),
                owners: owners(state),
                ..Token::default()
            };
            full.tokens.extend(states.iter().map(last));
        }
        let appendix = match full.needs_appendix
            || !full.tokens.is_empty() && (layout.replays() || layout.swa.is_some())
        {
            true => appendix::parse(reader, &mut full, layout, scope)?,
            false => None,
        };
        Ok(Self { scope, full, swa: window, states, appendix })
    }

    /// Takes the tokens of a file for the inputs of its cells, if nothing else names those.
    pub fn name_tokens(&mut self, tokens: &[i32], layout: &MemoryLayout) -> Result<()> {
        let (count, owners) = (implied_count(self.full.tokens.iter(), layout), self.full.owners());
        if self.appendix.is_none() && names_tokens(tokens, count, owners, layout, self.scope) {
            if !layout.has_kv() {
                let token = |position| Token { place: text_position(position), owners, ..Token::default() };
                self.full.tokens = try_collect((0..count as i32).map(token), PURPOSE)?;
            }
            for (index, &id) in self.full.order()?.into_iter().zip(tokens) {
                self.full.tokens[index].content = Content::Id(id);
            }
        }
        Ok(())
    }

    /// Replaces what the state's scope covers. Only a lack of memory, or a source that fails to be read again,
    /// leaves that changed, and then empty.
    pub fn restore(mut self, memory: &Memory, reader: &mut Reader<impl Read + Seek>) -> Result<()> {
        let layout = memory.layout();
        let replaced = self.assign_owners(layout)?;
        memory.change(|ledger, stores| {
            let mut targets = Vec::new();
            if self.scope.partial {
                self.go_back(ledger, replaced)?;
            } else {
                self.check_whole(ledger.cells())?;
                let order = self.full.order()?;
                targets.make_room(order.len(), PURPOSE)?;
                ledger.cells.make_room(order.len(), self.full.owners())?;
                replaced.iter().for_each(|sequence| ledger.empty(sequence));
                let append = |index: usize| (index, ledger.cells.append(self.full.tokens[index].clone()));
                targets.extend(order.into_iter().map(append));
            }
            self.install_states(ledger);
            let loaded = self.load_rows(reader, targets, ledger, stores, layout);
            for sequence in replaced.iter() {
                if loaded.is_ok() { self.settle_window(ledger, sequence) } else { ledger.empty(sequence) }
            }
            loaded
        })
    }

    /// Moves a single sequence to its new id. Returns the sequences that the state replaces.
    fn assign_owners(&mut self, layout: &MemoryLayout) -> Result<SequenceSet> {
        let in_caches = self.full.owners().union(self.swa.owners());
        let saved = self.states.iter().fold(in_caches, |all, state| all.union(state.owners));
        let Some(sequence) = self.scope.sequence else {
            let in_range = |owner| sequence_index(owner as i32, layout.capacity.sequences).map(drop);
            saved.iter().try_for_each(in_range).within(|| "in the state")?;
            ensure!(
                self.states.iter().all(|it| !it.owners.is_empty()),
                "a recurrent state is in no sequence"
            );
            ensure!(
                self.appendix.as_ref().is_none_or(|it| it.checkpoints.is_empty() && it.kept.is_none()),
                "the state is that of one sequence"
            );
            return Ok((0..layout.capacity.sequence_ids()).collect());
        };
        let count = saved.len().max(self.states.len());
        ensure!(count <= 1, "the state holds {count} sequences, not one");
        let owners = SequenceSet::of(sequence);
        for token in self.full.tokens.iter_mut().chain(&mut self.swa.tokens) {
            ensure!(token.owners == saved && count == 1, "the state has tokens in no sequence");
            token.owners = owners;
        }
        self.states.iter_mut().for_each(|state| state.owners = owners);
        Ok(owners)
    }

    /// Whether the tokens fit, and the other parts end where they do.
    fn check_whole(&self, cells: &Cells) -> Result<()> {
        let (capacity, saved) = (cells.capacity(), self.full.sequences()?);
        let room = self.scope.sequence.map_or(capacity.cells_per_sequence(), |sequence| {
            let is_freed = |&&cell: &&u32| capacity.is_separate() || cells.get(cell).owners.len() == 1;
            cells.room(sequence) + cells.sequence(sequence).iter().filter(is_freed).count()
        });
        saved.iter().try_for_each(|tokens| check_fit(tokens.len(), room))?;
        ensure!(
            self.states.iter().all(|state| state.owners.iter().all(|owner| {
                saved[owner].last().is_some_and(|&last| self.full.tokens[last].position() == state.position)
            })),
            "the state is damaged: a recurrent state does not end where its sequence does"
        );
        Ok(())
    }

    /// Cuts each sequence off where a partial state was saved.
    fn go_back(&self, ledger: &mut Ledger, sequences: SequenceSet) -> Result<()> {
        let mut ends = vec![None; MAX_SEQUENCES];
        for token in &self.swa.tokens {
            token.owners.iter().for_each(|owner| ends[owner] = ends[owner].max(Some(token.position())));
        }
        for state in &self.states {
            state.owners.iter().for_each(|owner| ends[owner] = Some(state.position));
        }
        for (sequence, end) in sequences.iter().filter_map(|sequence| Some((sequence, ends[sequence]?))) {
            ensure!(
                !ledger.cells.span(sequence, end..end + 1).is_empty(),
                "the partial state ends at position {end}, which sequence {sequence} does not have"
            );
        }
        for sequence in sequences.iter() {
            match ends[sequence] {
                Some(end) => ledger.cells.remove(sequence, end + 1..ALL_POSITIONS.end),
                None if ledger.recurrent.is_some() => ledger.empty(sequence),
                None => (),
            }
        }
        ledger.follow_cuts();
        Ok(())
    }

    fn install_states(&mut self, ledger: &mut Ledger) {
        let Ledger { cells, recurrent: Some(recurrent), .. } = ledger else { return };
        for saved in &self.states {
            for owner in saved.owners.iter() {
                let len = cells.sequence(owner).len();
                let latest =
                    Snapshot { len, role: SnapshotRole::Checkpoint, state: Arc::clone(&saved.state) };
                let checkpoints =
                    self.appendix.iter_mut().flat_map(|appendix| appendix.checkpoints.drain(..));
                checkpoints.chain([latest]).for_each(|snapshot| recurrent.push(owner, snapshot));
                let first = recurrent.lineage(owner).lengths().next().unwrap_or(len);
                recurrent.set_anchored(owner, !cells.are_known(owner, 0..first));
            }
        }
    }

    fn load_rows(
        &self,
        reader: &mut Reader<impl Read + Seek>,
        targets: Vec<RowTarget>,
        ledger: &mut Ledger,
        stores: &mut Stores,
        layout: &MemoryLayout,
    ) -> Result<()> {
        let cells = &mut ledger.cells;
        let slots = layout.swa.as_ref().map_or(Ok(Vec::new()), |window| self.fill_windows(cells, window))?;
        let kept = self.kept().zip(self.scope.sequence).filter(|_| ledger.retention.is_some());
        let kept = kept
            .map(|(kept, sequence)| {
                keep_slots(&kept.slots, cells, sequence).map(|slots| (&kept.slots, slots))
            })
            .transpose()?;
        stores.commit(cells, |_| 0)?;
        self.full.load(reader, targets, &mut *stores.full)?;
        let Some(store) = stores.swa.as_deref_mut() else { return Ok(()) };
        [(&self.swa, slots)]
            .into_iter()
            .chain(kept)
            .try_for_each(|(saved, slots)| saved.load(reader, slots, store))
    }

    fn kept(&self) -> Option<&KeptSlots> {
        self.appendix.as_ref()?.kept.as_ref()
    }

    fn settle_window(&self, ledger: &mut Ledger, sequence: usize) {
        ledger.follow_cut(sequence);
        match &mut ledger.retention {
            Some(retention) if self.scope.partial => retention.mark(&mut ledger.cells, sequence),
            Some(retention) => {
                retention.adopt(&mut ledger.cells, sequence, self.kept().map(|it| it.marks.clone()))
            }
            None => (),
        }
    }

    /// Gives slots to the last tokens of each sequence, as far back as the saved window has them.
    fn fill_windows(&self, cells: &mut Cells, window: &SwaLayout) -> Result<Vec<RowTarget>> {
        let mut targets = Vec::new();
        for (sequence, saved) in
            self.swa.sequences()?.iter().enumerate().filter(|(_, saved)| !saved.is_empty())
        {
            let first_kept = cells.bounds(sequence).map_or(0, |(_, last)| window.first_kept(last));
            let pairs = saved.iter().copied().rev().zip(cells.sequence(sequence).iter().copied().rev());
            let matched = pairs.take_while(|&(index, cell)| {
                let position = cells.get(cell).position();
                position == self.swa.tokens[index].position() && position >= first_kept
            });
            let matched = try_collect(matched, PURPOSE)?;
            targets.make_room(matched.len(), PURPOSE)?;
            let mut previous = None;
            for (index, cell) in matched.into_iter().rev() {
                let was_kept = cells.keeps(cell, sequence);
                cells.give_up_slot(cell, sequence);
                let slot = cells.hold(cell, SequenceSet::of(sequence), previous.replace(cell));
                cells.set_kept(cell, sequence, was_kept);
                targets.extend(slot.map(|slot| (index, slot)));
            }
            cells.close_window(sequence);
        }
        Ok(targets)
    }
}

/// Gives kept slots to those tokens of a sequence that their positions single out.
fn keep_slots(saved: &SavedCache, cells: &mut Cells, sequence: usize) -> Result<Vec<RowTarget>> {
    let mut previous = None;
    let keep = |(index, token): (usize, &Token)| {
        let span = cells.span(sequence, token.position()..token.position() + 1);
        let &[cell] = &cells.sequence(sequence)[span] else { return None };
        let slot = cells.hold(cell, SequenceSet::of(sequence), previous.replace(cell))?;
        cells.set_kept(cell, sequence, true);
        cells.release_slot(cell, sequence);
        Some((index, slot))
    };
    try_collect(saved.tokens.iter().enumerate().filter_map(keep), PURPOSE)
}
