//! Joins neighbouring symbols, best pair first, until no pair can be joined. BPE and SentencePiece differ only
//! in what makes a pair good.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::error::Result;
use crate::os::grow::{Grow, try_collect};
use crate::vocab::{TOKENIZING, VOCABULARY, unicode};

/// What two symbols become. The lowest cost goes first, then the leftmost.
#[derive(Clone, Copy)]
pub struct Merge {
    pub cost: u32,
    pub id: i32,
}

/// A stretch of the text, in a doubly linked list whose ends point outside the array.
struct MergeSymbol {
    start: u32,
    end: u32,
    /// That of the merge which made it, or the one that it began with.
    id: Option<i32>,
    previous: u32,
    next: u32,
    with_next: Option<Merge>,
}

#[derive(Default)]
pub struct Merger {
    symbols: Vec<MergeSymbol>,
    /// Cost in the high half, symbol in the low. An entry is stale if its symbol now has another cost.
    queue: BinaryHeap<Reverse<u64>>,
}

impl Merger {
    /// Begins with the text's characters. `rule` gets the text of two symbols and the length of the first.
    pub fn run(&mut self, text: &[u8], rule: impl Fn(&[u8], usize) -> Option<Merge>) -> Result<()> {
        self.merge_all(unicode::chunks(text).map(|char| (char.len() as u32, None)), |left, right| {
            rule(&text[left.start as usize..right.end as usize], (left.end - left.start) as usize)
        })
    }

    pub fn run_on_ids(&mut self, ids: &[i32], rule: impl Fn([i32; 2]) -> Option<Merge>) -> Result<()> {
        ensure!(ids.len() < u32::MAX as usize, "the normalized text is too long");
        self.merge_all(ids.iter().map(|&id| (1, Some(id))), |left, right| rule([left.id?, right.id?]))
    }

    /// Each symbol comes as its length and its id.
    fn merge_all(
        &mut self,
        symbols: impl Iterator<Item = (u32, Option<i32>)>,
        rule: impl Fn(&MergeSymbol, &MergeSymbol) -> Option<Merge>,
    ) -> Result<()> {
        let mut end = 0;
        self.symbols.clear();
        let symbols = symbols.zip(0_u32..).map(|((len, id), index)| {
            let start = end;
            end += len;
            MergeSymbol { start, end, id, previous: index.wrapping_sub(1), next: index + 1, with_next: None }
        });
        self.symbols.try_extend(symbols, TOKENIZING)?;
        // Each symbol starts with an entry at most, and each join takes one out and puts up to two in.
        let mut entries = std::mem::take(&mut self.queue).into_vec();
        entries.make_room(2 * self.symbols.len(), TOKENIZING)?;
        self.queue = entries.into();
        for index in 0..self.symbols.len() as u32 {
            self.consider(index, &rule);
        }
        while let Some(Reverse(entry)) = self.queue.pop() {
            let (cost, index) = ((entry >> 32) as u32, entry as u32);
            if let Some(merge) = self.symbols[index as usize].with_next.filter(|merge| merge.cost == cost) {
                self.join(index, merge.id);
                self.consider(self.symbols[index as usize].previous, &rule);
                self.consider(index, &rule);
            }
        }
        Ok(())
    }

    /// What the latest run made of this text. A character that was never merged has no id.
    pub fn symbols<'a>(&self, text: &'a [u8]) -> impl Iterator<Item = (&'a [u8], Option<i32>)> {
        self.remaining().map(|symbol| (&text[symbol.start as usize..symbol.end as usize], symbol.id))
    }

    /// What the latest run made of its ids.
    pub fn ids(&self) -> impl Iterator<Item = i32> {
        self.remaining().filter_map(|symbol| symbol.id)
    }

    fn remaining(&self) -> impl Iterator<Item = &MergeSymbol> {
        std::iter::successors(self.symbols.first(), |symbol| self.symbols.get(symbol.next as usize))
    }

    fn consider(&mut self, index: u32, rule: &impl Fn(&MergeSymbol, &MergeSymbol) -> Option<Merge>) {
        let Some(left) = self.symbols.get(index as usize) else { return };
        let merge = self.symbols.get(left.next as usize).and_then(|right| rule(left, right));
        self.symbols[index as usize].with_next = merge;
        if let Some(merge) = merge {
            self.queue.push(Reverse(u64::from(merge.cost) << 32 | u64::from(index)));
        }
    }

    fn join(&mut self, index: u32, id: i32) {
        let absorbed = self.symbols[index as usize].next;
        let right = &mut self.symbols[absorbed as usize];
        right.with_next = None;
        let (end, next) = (right.end, right.next);
        let left = &mut self.symbols[index as usize];
        (left.id, left.end, left.next) = (Some(id), end, next);
        if let Some(after) = self.symbols.get_mut(next as usize) {
            after.previous = index;
        }
    }
}

/// For each two bytes, whether a merge may join a text that ends in one to a text that begins with the other.
pub struct Neighbours(Vec<[bool; 256]>);

impl Default for Neighbours {
    fn default() -> Self {
        Self(vec![[false; 256]; 256])
    }
}

impl Neighbours {
    pub fn insert(&mut self, left: &[u8], right: &[u8]) {
        if let (&[.., last], &[first, ..]) = (left, right) {
            self.0[usize::from(last)][usize::from(first)] = true;
        }
    }

    #[inline]
    pub fn contains(&self, left: &[u8], right: &[u8]) -> bool {
        matches!((left, right), (&[.., last], &[first, ..]) if self.0[usize::from(last)][usize::from(first)])
    }
}

/// The tokens whose text was seen to merge into them. Most words then cost one lookup.
pub struct WholeWords(Vec<AtomicBool>);

impl WholeWords {
    pub fn new(n_tokens: usize) -> Result<Self> {
        try_collect((0..n_tokens).map(|_| AtomicBool::new(false)), VOCABULARY).map(Self)
    }

    pub fn insert(&self, token: i32) {
        self.0[token as usize].store(true, Relaxed);
    }

    #[inline]
    pub fn contains(&self, token: i32) -> bool {
        self.0[token as usize].load(Relaxed)
    }
}
