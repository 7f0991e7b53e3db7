//! Finding the highest logits without sorting them all. NaN counts as minus infinity.

use std::ops::ControlFlow;

use super::candidates::{Candidate, warn_of_nan, warn_of_no_choice};
use super::{PURPOSE, sort};
use crate::error::Result;
use crate::os::grow::try_collect;

/// An element of a candidate list or of a bare row of logits.
pub trait Scored: Copy {
    fn logit(self) -> f32;
    fn candidate(self, index: usize) -> Candidate;
}

impl Scored for Candidate {
    fn logit(self) -> f32 {
        self.logit
    }

    fn candidate(self, _: usize) -> Candidate {
        self
    }
}

impl Scored for f32 {
    fn logit(self) -> f32 {
        self
    }

    fn candidate(self, index: usize) -> Candidate {
        Candidate::new(index as i32, self)
    }
}

fn higher(a: &Candidate, b: &Candidate) -> bool {
    a.logit > b.logit
}

/// Turns NaN into minus infinity, and warns once when dropped.
#[derive(Default)]
struct NanFilter {
    seen: bool,
}

impl NanFilter {
    fn pass(&mut self, mut candidate: Candidate) -> Candidate {
        if candidate.logit.is_nan() {
            candidate.logit = f32::NEG_INFINITY;
            self.seen = true;
        }
        candidate
    }
}

impl Drop for NanFilter {
    fn drop(&mut self) {
        if self.seen {
            warn_of_nan();
        }
    }
}

/// Offers `raise` each item from `start` on whose logit is over the bar, and takes the new bar from it.
/// Almost all are under it, so they are tested in branch-free blocks.
pub fn scan<T: Scored>(items: &[T], start: usize, mut bar: f32, mut raise: impl FnMut(usize) -> f32) {
    const BLOCK: usize = 16;

    let mut has_nan = false;
    let mut visit = |block: &[T], offset: usize, bar: &mut f32| {
        for (index, item) in block.iter().enumerate() {
            has_nan |= item.logit().is_nan();
            if item.logit() > *bar {
                *bar = raise(offset + index);
            }
        }
    };
    let (blocks, rest) = items[start..].as_chunks::<BLOCK>();
    for (index, block) in blocks.iter().enumerate() {
        if !block.iter().fold(true, |under, item| under & (item.logit() <= bar)) {
            visit(block, start + index * BLOCK, &mut bar);
        }
    }
    visit(rest, items.len() - rest.len(), &mut bar);
    if has_nan {
        warn_of_nan();
    }
}

/// The index of the first of the highest logits, unless there is none above minus infinity.
pub fn highest<T: Scored>(items: &[T]) -> Option<usize> {
    let mut best = None;
    scan(items, 0, f32::NEG_INFINITY, |index| {
        best = Some(index);
        items[index].logit()
    });
    best
}

/// [`highest`], for a caller that must have a token.
pub fn highest_or_first<T: Scored>(items: &[T]) -> usize {
    highest(items).unwrap_or_else(|| {
        warn_of_no_choice();
        0
    })
}

/// The `count` highest, in order.
pub fn best<T: Scored>(items: &[T], count: usize) -> Result<Vec<Candidate>> {
    best_until(items, count, |_| ControlFlow::Continue(()))
}

/// [`best`], handed to `enough` in consecutive runs. If that breaks, the result ends with that run.
pub fn best_until<T: Scored>(
    items: &[T],
    count: usize,
    mut enough: impl FnMut(&[Candidate]) -> ControlFlow<()>,
) -> Result<Vec<Candidate>> {
    /// The two methods order ties differently, so this is upstream's threshold and not a tuning value.
    const HEAP_LIMIT: usize = 128;

    let count = count.min(items.len());
    if count > HEAP_LIMIT {
        return best_by_buckets(items, count, enough);
    }
    let best = best_by_heap(items, count);
    let _ = enough(&best);
    Ok(best)
}

fn best_by_heap<T: Scored>(items: &[T], count: usize) -> Vec<Candidate> {
    let mut filter = NanFilter::default();
    let mut heap: Vec<_> = (0..count).map(|index| filter.pass(items[index].candidate(index))).collect();
    sort::make_heap(&mut heap, higher);
    if let Some(lowest) = heap.first() {
        scan(items, count, lowest.logit, |index| {
            sort::replace_root(&mut heap, items[index].candidate(index), higher);
            heap[0].logit
        });
    }
    sort::sort_heap(&mut heap, higher);
    heap
}

const BUCKETS: usize = 128;

/// Equal slices of -10 to 10, with all beyond in the outer two. The cast sends NaN to the lowest.
fn bucket_of(logit: f32) -> usize {
    usize::from((6.4 * logit + 64.0) as u8).min(BUCKETS - 1)
}

fn best_by_buckets<T: Scored>(
    items: &[T],
    count: usize,
    mut enough: impl FnMut(&[Candidate]) -> ControlFlow<()>,
) -> Result<Vec<Candidate>> {
    let buckets = try_collect(items.iter().map(|item| bucket_of(item.logit()) as u8), PURPOSE)?;
    let mut sizes = [0; BUCKETS];
    buckets.iter().for_each(|&bucket| sizes[usize::from(bucket)] += 1);

    let mut next_slot = [0; BUCKETS];
    let (mut lowest, mut len) = (BUCKETS, 0);
    while len < count {
        lowest -= 1;
        next_slot[lowest] = len;
        len += sizes[lowest];
    }

    let mut filter = NanFilter::default();
    let mut ranked = try_collect(std::iter::repeat_n(Candidate::default(), len), PURPOSE)?;
    for (index, &bucket) in buckets.iter().enumerate().filter(|&(_, &bucket)| usize::from(bucket) >= lowest) {
        let slot = &mut next_slot[usize::from(bucket)];
        ranked[*slot] = filter.pass(items[index].candidate(index));
        *slot += 1;
    }

    let mut done = 0;
    for bucket in (lowest..BUCKETS).rev() {
        let run = &mut ranked[done..][..sizes[bucket]];
        let wanted = run.len().min(count - done);
        if bucket == lowest {
            sort::partial_sort(run, wanted, higher);
        } else {
            sort::introsort(run, higher);
        }
        done += wanted;
        if enough(&run[..wanted]).is_break() {
            break;
        }
    }
    ranked.truncate(done);
    Ok(ranked)
}
