//! The states that one sequence has been in, and which of them are worth keeping.

use std::sync::Arc;

use super::RecurrentState;

/// A sequence gets a checkpoint whenever a ubatch begins this many tokens after its last one.
pub const SPACING: usize = 32;

/// How much likelier a sequence is to go back to a fork or the end of a prompt than to anywhere else.
const LANDMARK_WEIGHT: f32 = 4.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SnapshotRole {
    /// The next ubatch changes it in place.
    Latest,
    Checkpoint,
    /// A checkpoint shortly before the end of a prompt, where a chat's next turn parts from this one.
    PromptEnd,
    /// A checkpoint shortly before a prompt parted from the one before it, as further ones are likely to.
    Fork,
}

/// The state after the first `len` tokens of a sequence, which are at least one.
#[derive(Clone)]
pub struct Snapshot {
    pub len: usize,
    pub role: SnapshotRole,
    pub state: Arc<RecurrentState>,
}

#[derive(Clone, Default)]
pub struct Lineage {
    /// By length. Only the last can be [`SnapshotRole::Latest`].
    snapshots: Vec<Snapshot>,
    pub(super) anchored: bool,
}

impl Lineage {
    pub fn snapshots(&self) -> &[Snapshot] {
        &self.snapshots
    }

    pub fn lengths(&self) -> impl Iterator<Item = usize> {
        self.snapshots.iter().map(|snapshot| snapshot.len)
    }

    /// How many tokens the last state has seen.
    pub fn reached(&self) -> usize {
        self.snapshots.last().map_or(0, |last| last.len)
    }

    /// The length of the first state if the tokens before it are not all known. That state is never given up.
    pub fn anchor(&self) -> Option<usize> {
        self.lengths().next().filter(|_| self.anchored)
    }

    /// Whether a checkpoint is due at this length.
    pub fn is_due(&self, len: usize, spacing: usize) -> bool {
        len >= self.checkpoints().last().map_or(0, |last| last.len) + spacing
    }

    pub fn has_checkpoint_at(&self, len: usize) -> bool {
        len == self.checkpoints().last().map_or(0, |last| last.len)
    }

    pub(super) fn truncate(&mut self, len: usize) -> impl Iterator<Item = Arc<RecurrentState>> {
        let kept = self.snapshots.partition_point(|snapshot| snapshot.len <= len);
        self.anchored &= kept > 0;
        self.snapshots.drain(kept..).map(|snapshot| snapshot.state)
    }

    /// Gives each state its new length, or drops it. The latest becomes a checkpoint: computing the edited tokens
    /// again would give another.
    pub(super) fn renumber(&mut self, new_len: impl Fn(usize) -> Option<usize>) {
        self.snapshots.retain_mut(|snapshot| new_len(snapshot.len).map(|len| snapshot.len = len).is_some());
        self.anchored &= !self.snapshots.is_empty();
        if let Some(latest) = self.snapshots.last_mut().filter(|last| last.role == SnapshotRole::Latest) {
            latest.role = SnapshotRole::Checkpoint;
        }
    }

    /// Returns the state that was the latest until now.
    pub(super) fn push(&mut self, snapshot: Snapshot) -> Option<Arc<RecurrentState>> {
        let passed = self.snapshots.pop_if(|last| last.role == SnapshotRole::Latest);
        self.snapshots.push(snapshot);
        passed.map(|passed| passed.state)
    }

    pub(super) fn take_unshared_latest(&mut self) -> Option<Arc<RecurrentState>> {
        let is_own =
            |last: &mut Snapshot| last.role == SnapshotRole::Latest && Arc::strong_count(&last.state) == 1;
        self.snapshots.pop_if(is_own).map(|latest| latest.state)
    }

    /// If there are more than `limit` checkpoints, gives up the one whose loss makes the fewest tokens be computed
    /// again for each token removed. So they lie ever further apart towards the sequence's start. The
    /// newest of each role stays.
    pub(super) fn drop_checkpoint_over(&mut self, limit: usize) -> Option<Arc<RecurrentState>> {
        let checkpoints = self.checkpoints();
        let end = checkpoints.last().filter(|_| checkpoints.len() > limit)?.len;
        let landmarks = [SnapshotRole::PromptEnd, SnapshotRole::Fork]
            .map(|role| checkpoints.iter().rposition(|it| it.role == role));
        let worth = |index: usize| {
            let (previous, next) =
                (checkpoints[..index].last().map_or(0, |it| it.len), checkpoints[index + 1].len);
            let weight =
                if checkpoints[index].role == SnapshotRole::Checkpoint { 1.0 } else { LANDMARK_WEIGHT };
            weight * (next - previous) as f32 / (end - next + SPACING) as f32
        };
        let candidates = usize::from(self.anchored)..checkpoints.len() - 1;
        let least = candidates
            .filter(|&index| !landmarks.contains(&Some(index)))
            .min_by(|&a, &b| worth(a).total_cmp(&worth(b)))?;
        Some(self.snapshots.remove(least).state)
    }

    fn checkpoints(&self) -> &[Snapshot] {
        let has_latest = self.snapshots.last().is_some_and(|last| last.role == SnapshotRole::Latest);
        &self.snapshots[..self.snapshots.len() - usize::from(has_latest)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::{LayerMemory, StateShape, StateSize};

    /// The lengths that are left of checkpoints at every `SPACING` tokens, and at the end of one prompt.
    fn thinned(limit: usize, end: usize, prompt: usize, anchored: bool) -> Vec<usize> {
        let shape = StateShape::new(&[LayerMemory::recurrent(StateSize { conv: 1, scan: 1 })]).unwrap();
        let (state, mut lineage) = (Arc::new(RecurrentState::zeroed(&shape).unwrap()), Lineage::default());
        lineage.anchored = anchored;
        for len in (SPACING..=end).step_by(SPACING) {
            let role = if len == prompt { SnapshotRole::PromptEnd } else { SnapshotRole::Checkpoint };
            lineage.push(Snapshot { len, role, state: Arc::clone(&state) });
            lineage.drop_checkpoint_over(limit);
        }
        lineage.lengths().collect()
    }

    #[test]
    fn the_newest_the_prompt_and_the_anchor_stay() {
        let lengths = thinned(4, 6400, 640, true);
        assert_eq!((lengths.len(), lengths[0], lengths[3]), (4, SPACING, 6400));
        assert!(lengths.contains(&640), "{lengths:?}");
    }

    #[test]
    fn going_back_costs_a_small_multiple_of_what_is_removed() {
        let lengths = thinned(12, 6400, 0, false);
        for (previous, next) in [0].iter().chain(&lengths).zip(&lengths) {
            assert!(next - previous <= 3 * (6400 - next + SPACING), "{lengths:?}");
        }
    }
}
