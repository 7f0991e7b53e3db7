//! Chooses what of the memory is saved.
//!
//! Tokens are listed sequence by sequence in the order of their positions, so the bytes do not depend on where
//! cells lie.

use std::sync::Arc;

use super::appendix::ListedSlots;
use super::cache::{self, Listed};
use super::load::{implied_count, names_tokens};
use super::recurrent::{self, SavedState};
use super::{Scope, Writer, appendix};
use crate::error::Result;
use crate::memory::cells::PURPOSE;
use crate::memory::layout::reach_back;
use crate::memory::recurrent::Snapshot;
use crate::memory::{
    CacheId, Cells, Content, Ledger, Memory, MemoryLayout, PositionAxes, RopeFactors, SequenceSet, Sight,
    Stores, SwaLayout, Token,
};
use crate::os::grow::{Grow, try_collect};

/// The keys must owe no rotation, and the sequences no replay. `file_tokens` are those that precede it in a file.
pub fn save(
    out: &mut Writer,
    memory: &Memory,
    stores: &Stores,
    scope: Scope,
    file_tokens: &[i32],
) -> Result<()> {
    let (layout, mut ledger) = (memory.layout(), memory.ledger());
    let sequences = scope.sequences(layout);
    if scope.partial
        && let Ledger { cells, retention: Some(retention), .. } = &mut *ledger
    {
        sequences.iter().for_each(|sequence| retention.mark(cells, sequence));
    }
    let cells = ledger.cells();
    let mut full = Vec::new();
    if !scope.partial || !layout.has_kv() {
        full = list(cells, sequences, |_| 0, Some)?;
    }
    if !scope.partial && layout.has_kv() {
        cache::write(out, &full, &*stores.full, layout, scope)?;
    }
    if let Some((window, store)) = layout.swa.as_ref().zip(stores.swa.as_deref()) {
        let first = |sequence| first_saved(cells, sequence, window, scope);
        cache::write(out, &list(cells, sequences, first, |cell| cells.slot(cell))?, store, layout, scope)?;
    }
    if let Some(shape) = &layout.recurrent {
        recurrent::write(out, &latest_states(&ledger, sequences, scope), shape)?;
    }

    let owners = full.iter().flatten().fold(SequenceSet::default(), |all, listed| all.union(listed.owners));
    let tokens = try_collect(full.iter().flatten().map(|listed| listed.token), PURPOSE)?;
    let named =
        names_tokens(file_tokens, implied_count(tokens.iter().copied(), layout), owners, layout, scope)
            .then_some(file_tokens);
    let checkpoints = checkpoints(&ledger, scope);
    // With one, llama.cpp would refuse the file of a whole context, which it can read without.
    let is_whole_file = scope.in_file && scope.sequence.is_none();
    let may_have_one = layout.recurrent.is_some() && layout.has_kv()
        || named.is_some()
        || layout.replays() && !is_whole_file
        || tokens.iter().any(|token| token.factors != RopeFactors::OfContext);
    if may_have_one && !(checkpoints.is_empty() && is_implied(&tokens, named, layout)) {
        appendix::write(
            out,
            (!layout.has_kv()).then_some((&full, &*stores.full)),
            &tokens,
            &checkpoints,
            kept_slots(&ledger, stores, layout, scope).transpose()?,
            layout,
            scope,
        )?;
    }
    Ok(())
}

/// The slots that a sequence has before those of its saved window.
fn kept_slots<'a>(
    ledger: &'a Ledger,
    stores: &'a Stores,
    layout: &MemoryLayout,
    scope: Scope,
) -> Option<Result<ListedSlots<'a>>> {
    let (cells, sequence, store) = (ledger.cells(), scope.between_turns()?, stores.swa.as_deref()?);
    let marks = ledger.retention.as_ref()?.marks(sequence);
    let listed = |index: usize| {
        let cell = Some(cells.sequence(sequence)[index]).filter(|_| cells.has_slot(sequence, index))?;
        Some(Listed { token: cells.get(cell), owners: SequenceSet::of(sequence), place: cells.slot(cell)? })
    };
    let slots = (0..first_saved(cells, sequence, layout.swa.as_ref()?, scope)).filter_map(listed);
    Some(try_collect(slots, PURPOSE).map(|slots| (slots, store, marks)))
}

impl Scope {
    pub fn sequences(&self, layout: &MemoryLayout) -> SequenceSet {
        self.sequence.map_or_else(|| (0..layout.capacity.sequences).collect(), SequenceSet::of)
    }

    /// Only a sequence's buffer carries places to go back to: that is where a server keeps a chat between its turns.
    fn between_turns(&self) -> Option<usize> {
        self.sequence.filter(|_| !self.in_file && !self.partial)
    }
}

/// For each stream, the tokens of its sequences from index `first` on, each once.
fn list<'a>(
    cells: &'a Cells,
    sequences: SequenceSet,
    first: impl Fn(usize) -> usize,
    place: impl Fn(u32) -> Option<u32>,
) -> Result<Vec<Vec<Listed<'a>>>> {
    let capacity = cells.capacity();
    let mut streams: Vec<Vec<Listed>> = (0..capacity.streams()).map(|_| Vec::new()).collect();
    // By cell, where in the one stream it has been listed.
    let may_share = !capacity.is_separate() && sequences.len() > 1;
    let mut shared =
        try_collect((0..if may_share { cells.extent(CacheId::Full) } else { 0 }).map(|_| None), PURPOSE)?;
    for sequence in sequences.iter() {
        let stream = &mut streams[if capacity.is_separate() { sequence } else { 0 }];
        let listed = &cells.sequence(sequence)[first(sequence)..];
        stream.make_room(listed.len(), PURPOSE)?;
        for &cell in listed {
            let (token, mut index) = (cells.get(cell), stream.len());
            if let Some(known) = shared.get_mut(cell as usize) {
                index = *known.get_or_insert(index);
            }
            match stream.get_mut(index) {
                Some(listed) => listed.owners.insert(sequence),
                None => stream.extend(place(cell).map(|place| Listed {
                    token,
                    owners: SequenceSet::of(sequence),
                    place,
                })),
            }
        }
    }
    Ok(streams)
}

/// The index of the first token of a sequence's window that is saved. Upstream's cache must have room for them.
fn first_saved(cells: &Cells, sequence: usize, window: &SwaLayout, scope: Scope) -> usize {
    let slack = match window.slack {
        _ if scope.partial => 0,
        None => usize::MAX,
        Some(_) if scope.sequence.is_some() => 0,
        Some(slack) => slack / cells.capacity().sequences_per_stream(),
    };
    let last = cells.bounds(sequence).map_or(0, |(_, last)| last);
    let first = cells.count_before(sequence, reach_back(last, window.width.saturating_add(slack)));
    first.max(cells.window_start(sequence))
}

fn latest_states(ledger: &Ledger, sequences: SequenceSet, scope: Scope) -> Vec<SavedState> {
    let mut states: Vec<SavedState> = Vec::new();
    for sequence in sequences.iter() {
        let latest = snapshots(ledger, sequence).last().zip(ledger.cells.bounds(sequence));
        let Some((Snapshot { state, .. }, (_, position))) = latest else { continue };
        let owners =
            if scope.sequence.is_some() { SequenceSet::default() } else { SequenceSet::of(sequence) };
        match states.iter_mut().find(|saved| Arc::ptr_eq(&saved.state, state) && saved.position == position) {
            Some(saved) => saved.owners = saved.owners.union(owners),
            None => states.push(SavedState { position, owners, state: Arc::clone(state) }),
        }
    }
    states
}

fn checkpoints(ledger: &Ledger, scope: Scope) -> Vec<&Snapshot> {
    let Some(sequence) = scope.between_turns() else { return Vec::new() };
    let older = snapshots(ledger, sequence).split_last().map_or(&[][..], |(_, older)| older);
    let newest = |role| older.iter().rfind(|checkpoint| checkpoint.role == role);
    let mut chosen: Vec<&Snapshot> = appendix::ROLES.into_iter().filter_map(newest).collect();
    chosen.sort_by_key(|checkpoint| checkpoint.len);
    chosen
}

fn snapshots(ledger: &Ledger, sequence: usize) -> &[Snapshot] {
    ledger.recurrent.as_ref().map_or(&[], |recurrent| recurrent.lineage(sequence).snapshots())
}

/// Whether a reader comes by all that is known of the tokens without an appendix.
fn is_implied(tokens: &[&Token], named: Option<&[i32]>, layout: &MemoryLayout) -> bool {
    tokens.iter().enumerate().all(|(index, token)| {
        if !layout.has_kv() && token.position() as usize != index {
            return false;
        }
        let content = match (&token.content, named) {
            (Content::Id(id), Some(named)) => *id == named[index],
            (Content::Id(_), None) => layout.position_axes == PositionAxes::Four,
            (Content::Unknown, _) => named.is_none(),
            (Content::Embedding(_), _) => false,
        };
        content
            && token.factors == RopeFactors::OfContext
            && token.sight == Sight::Causal
            && token.place[3] == 0
    })
}
