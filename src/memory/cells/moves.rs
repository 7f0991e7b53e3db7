//! Gives tokens other positions, and notes the rotations that their keys then owe.

use std::ops::Range;

use super::{ALL_POSITIONS, Cells, PURPOSE};
use crate::error::Result;
use crate::memory::long_rope::RopeFactors;
use crate::memory::sequences::SequenceSet;
use crate::memory::shape::CacheId;
use crate::memory::token::{Token, text_position};
use crate::os::grow::try_collect;

#[derive(Clone, Copy, Debug)]
pub enum Movement {
    Add(i32),
    Divide(i32),
}

impl Movement {
    fn apply(self, position: i32) -> i32 {
        match self {
            Self::Add(delta) => position.saturating_add(delta),
            Self::Divide(divisor) => position / divisor,
        }
    }
}

/// Some tokens of a sequence. In a unified cache they move in all the sequences that share them.
#[derive(Clone, Debug)]
pub struct Selection {
    pub sequence: usize,
    pub positions: Range<i32>,
}

/// A shared place of a store, whose data must be copied to a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Split {
    pub cache: CacheId,
    pub from: u32,
    pub to: u32,
}

impl Cells {
    /// Fails if a move has no meaning. Returns by how many places the stores' extents can grow.
    pub fn check_move(&self, selection: &Selection, movement: Movement) -> Result<usize> {
        match (movement, self.selected(selection).next_back().map(Token::position)) {
            (Movement::Add(delta), Some(last)) => ensure!(
                last.saturating_add(delta) < ALL_POSITIONS.end,
                "position {last} cannot be moved by {delta}: the result is too large"
            ),
            (Movement::Add(_), None) => (),
            (Movement::Divide(divisor), _) => {
                ensure!(divisor > 0, "positions cannot be divided by {divisor}");
                ensure!(
                    divisor == 1
                        || self
                            .selected(selection)
                            .all(|token| token.place == text_position(token.position())),
                    "the positions of a picture cannot be divided"
                );
            }
        }
        let splits = self.selected(selection).filter(|token| self.must_split(token)).count();
        Ok(super::CellPool::growth(splits))
    }

    /// The sequences in which tokens would move.
    pub fn disturbed(&self, selection: &Selection) -> SequenceSet {
        let owners =
            self.selected(selection).fold(SequenceSet::default(), |all, token| all.union(token.owners));
        if self.capacity.is_separate() {
            owners.intersection(SequenceSet::of(selection.sequence))
        } else {
            owners
        }
    }

    /// Where each token of a disturbed sequence would be.
    pub fn positions_after(&self, owner: usize, selection: &Selection, movement: Movement) -> Vec<i32> {
        let after = |token: &Token| {
            let moves =
                token.owners.contains(selection.sequence) && selection.positions.contains(&token.position());
            if moves { movement.apply(token.position()) } else { token.position() }
        };
        self.sequence(owner).iter().map(|&cell| after(self.get(cell))).collect()
    }

    /// Makes a move that was checked, and drops the tokens that fall below position 0.
    pub fn reposition(&mut self, selection: &Selection, movement: Movement, splits: &mut Vec<Split>) {
        let (sequence, disturbed) = (selection.sequence, self.disturbed(selection));
        for index in self.span(sequence, selection.positions.clone()) {
            let token = self.get(self.sequences[sequence][index]);
            let distance = movement.apply(token.position()) - token.position();
            if distance == 0 {
                continue;
            }
            if self.must_split(token) {
                self.split(sequence, index, splits);
            }
            let cell = self.sequences[sequence][index];
            let place = &mut self.cells[cell as usize].token.place;
            // A picture moves as a whole: its rows and columns count from its position.
            place[..3].iter_mut().for_each(|axis| *axis = axis.saturating_add(distance));
            for (cache, place) in self.places_of(cell) {
                let owed = self.places[cache as usize].shifts.entry(place).or_default();
                *owed = owed.saturating_add(distance);
            }
        }
        for owner in disturbed.iter() {
            let mut listed = std::mem::take(&mut self.sequences[owner]);
            listed.retain(|&cell| {
                let stays = self.get(cell).position() >= 0;
                if !stays {
                    self.disown(cell, owner);
                }
                stays
            });
            self.sequences[owner] = listed;
            self.put_in_order(owner);
        }
    }

    /// Gives a sequence's tokens from index `first` on cells of their own, whose keys and values are still to come.
    pub fn make_stale(&mut self, sequence: usize, first: usize, splits: &mut Vec<Split>) {
        for index in first..self.sequence(sequence).len() {
            if self.get(self.sequences[sequence][index]).owners.len() > 1 {
                self.split(sequence, index, splits);
            }
            self.set_factors(self.sequences[sequence][index], RopeFactors::Stale);
        }
    }

    pub fn set_factors(&mut self, cell: u32, factors: RopeFactors) {
        self.cells[cell as usize].token.factors = factors;
    }

    /// The rotations that the keys of a store owe since their tokens moved.
    pub fn shifts(&self, cache: CacheId) -> Result<Vec<(u32, i32)>> {
        let shifts = self.places[cache as usize].shifts.iter();
        try_collect(shifts.map(|(&place, &delta)| (place, delta)).filter(|&(_, delta)| delta != 0), PURPOSE)
    }

    /// Notes that [`Self::shifts`] have been made.
    pub fn forget_shifts(&mut self, cache: CacheId) {
        self.places[cache as usize].shifts.clear();
    }

    fn selected(&self, selection: &Selection) -> impl DoubleEndedIterator<Item = &Token> {
        let span = self.span(selection.sequence, selection.positions.clone());
        self.sequence(selection.sequence)[span].iter().map(|&cell| self.get(cell))
    }

    fn must_split(&self, token: &Token) -> bool {
        self.capacity.is_separate() && token.owners.len() > 1
    }

    fn places_of(&self, cell: u32) -> impl Iterator<Item = (CacheId, u32)> + use<> {
        std::iter::once((CacheId::Full, cell)).chain(self.slot(cell).map(|slot| (CacheId::Swa, slot)))
    }

    /// Gives a sequence its own cell in place of a shared one. In a separate cache there is always one free, since
    /// the shared cell counts against several quotas.
    fn split(&mut self, sequence: usize, index: usize, splits: &mut Vec<Split>) {
        let (shared, owners) = (self.sequences[sequence][index], SequenceSet::of(sequence));
        let previous = self.sequence(sequence)[..index].last().copied();
        let own = self.occupy(Token { owners, ..self.get(shared).clone() }, previous);
        if self.holds(shared, sequence) {
            self.hold(own, owners, previous);
        }
        for ((cache, from), (_, to)) in self.places_of(shared).zip(self.places_of(own)) {
            splits.push(Split { cache, from, to });
            let shifts = &mut self.places[cache as usize].shifts;
            if let Some(&owed) = shifts.get(&from) {
                shifts.insert(to, owed);
            }
        }
        self.disown(shared, sequence);
        self.sequences[sequence][index] = own;
    }
}
