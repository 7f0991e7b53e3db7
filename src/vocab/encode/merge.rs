//! Joins neighbouring symbols, best pair first, until no pair can be joined. BPE and SentencePiece differ only
//! in what makes a pair good.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

/// A stretch of the text, and what the caller knows it as.
#[derive(Clone, Copy)]
pub struct Symbol {
    pub id: Option<i32>,
    start: u32,
    end: u32,
}

impl Symbol {
    pub fn span(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// What two symbols become. The lowest cost goes first, then the leftmost.
#[derive(Clone, Copy)]
pub struct Merge {
    pub cost: u32,
    pub id: i32,
}

/// A symbol in a doubly linked list, whose ends point outside the array.
struct Link {
    symbol: Symbol,
    previous: u32,
    next: u32,
    with_next: Option<Merge>,
}

#[derive(Default)]
pub struct Merger {
    links: Vec<Link>,
    /// Cost in the high half, link in the low. An entry is stale if its link now has another cost.
    queue: BinaryHeap<Reverse<u64>>,
}

impl Merger {
    /// `initial` gives the id and the length of each symbol of the text.
    pub fn run(
        &mut self,
        initial: impl Iterator<Item = (Option<i32>, usize)>,
        rule: impl Fn(Symbol, Symbol) -> Option<Merge>,
    ) {
        let mut end = 0;
        self.links.clear();
        self.links.extend(initial.zip(0_u32..).map(|((id, len), index)| {
            let start = end;
            end += len as u32;
            Link {
                symbol: Symbol { id, start, end },
                previous: index.wrapping_sub(1),
                next: index + 1,
                with_next: None,
            }
        }));
        for index in 0..self.links.len() as u32 {
            self.consider(index, &rule);
        }
        while let Some(Reverse(entry)) = self.queue.pop() {
            let (cost, index) = ((entry >> 32) as u32, entry as u32);
            if let Some(merge) = self.links[index as usize].with_next.filter(|merge| merge.cost == cost) {
                self.join(index, merge.id);
                self.consider(self.links[index as usize].previous, &rule);
                self.consider(index, &rule);
            }
        }
    }

    /// The symbols that the latest run left.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol> {
        std::iter::successors(self.links.first(), |link| self.links.get(link.next as usize))
            .map(|link| link.symbol)
    }

    fn consider(&mut self, index: u32, rule: &impl Fn(Symbol, Symbol) -> Option<Merge>) {
        let Some(left) = self.links.get(index as usize) else { return };
        let merge = self.links.get(left.next as usize).and_then(|right| rule(left.symbol, right.symbol));
        self.links[index as usize].with_next = merge;
        if let Some(merge) = merge {
            self.queue.push(Reverse(u64::from(merge.cost) << 32 | u64::from(index)));
        }
    }

    fn join(&mut self, index: u32, id: i32) {
        let absorbed = self.links[index as usize].next;
        let right = &mut self.links[absorbed as usize];
        right.with_next = None;
        let (end, next) = (right.symbol.end, right.next);
        let left = &mut self.links[index as usize];
        (left.symbol.id, left.symbol.end, left.next) = (Some(id), end, next);
        if let Some(after) = self.links.get_mut(next as usize) {
            after.previous = index;
        }
    }
}
