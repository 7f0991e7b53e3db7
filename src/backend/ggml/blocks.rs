//! Cuts a ubatch's attention into the rectangles that ggml computes: so many tokens against so many cells, with a mask.

use std::ops::Range;

use crate::kernels::Span;
use crate::memory::SIZE_STEP;

/// Reading a cell costs about as much as so many tokens attending to it.
const READ_COST: usize = 8;
/// Of another node, in tokens times cells.
const BLOCK_COST: usize = 8192;

/// Consecutive tokens, in `slices` equal parts that each attend to `len` cells.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    pub rows: Range<usize>,
    pub slices: usize,
    /// A multiple of [`SIZE_STEP`], so that a graph serves many ubatches.
    pub len: usize,
    pub cells: BlockCells,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockCells {
    /// Neighbours. Each slice's begin `stride` after those of the one before.
    Window { first: usize, stride: usize },
    /// Each slice has a list.
    Listed,
}

/// What the cells of a block may be.
#[derive(Clone, Copy)]
pub struct BlockRules {
    pub windows: bool,
    pub lists: bool,
    /// The length of each sequence's own part of the cache, if it has one.
    pub stream: Option<usize>,
}

impl Block {
    pub fn rows_per_slice(&self) -> usize {
        self.rows.len() / self.slices
    }

    fn cost(&self) -> usize {
        let cost = (self.rows.len() + self.slices * READ_COST) * self.len;
        BLOCK_COST + if self.cells == BlockCells::Listed { cost + cost / 4 } else { cost }
    }
}

/// Consecutive tokens of one sequence.
struct Run {
    rows: Range<usize>,
    /// How many cells they see together, and from the lowest of those to the highest.
    seen: usize,
    cells: Range<usize>,
}

/// The part of the list of cells that any of these spans has.
pub fn reach(spans: &[Span]) -> Range<usize> {
    spans.iter().map(|span| span.start..span.end).reduce(cover).unwrap_or_default()
}

fn cover(a: Range<usize>, b: Range<usize>) -> Range<usize> {
    a.start.min(b.start)..a.end.max(b.end)
}

/// The cheapest way that the rules allow. `spans` has one for each token, into `cells`.
pub fn plan(cells: &[u32], spans: &[Span], rules: BlockRules) -> Vec<Block> {
    let mut end = 0;
    let runs = spans.chunk_by(|a, b| a.origin == b.origin).map(|spans| {
        let seen = &cells[reach(spans)];
        let (low, high) =
            seen.iter().fold((u32::MAX, 0), |(low, high), &cell| (low.min(cell), high.max(cell)));
        end += spans.len();
        Run { rows: end - spans.len()..end, seen: seen.len(), cells: low as usize..high as usize + 1 }
    });
    let runs: Vec<_> = runs.collect();
    let rows = |runs: &[Run]| runs[0].rows.start..runs[runs.len() - 1].rows.end;
    let window = |runs: &[Run], slices: usize, stride: usize| {
        let moved = runs
            .iter()
            .zip(0..)
            .map(|(run, index)| run.cells.start - index * stride..run.cells.end - index * stride);
        let cells = moved.reduce(cover).unwrap_or_default();
        let first = cells.start / SIZE_STEP * SIZE_STEP;
        let len = cells.end.next_multiple_of(SIZE_STEP) - first;
        Block { rows: rows(runs), slices, len, cells: BlockCells::Window { first, stride } }
    };
    let are_alike = |a: &Run, b: &Run| a.rows.len() == b.rows.len();

    let whole = rules.windows.then(|| vec![window(&runs, 1, 0)]);
    let streams = rules.stream.filter(|_| rules.windows).map(|len| {
        let stream =
            |run: &Run| Some(run.cells.start / len).filter(|&first| first == (run.cells.end - 1) / len);
        let follows = |a: &Run, b: &Run| stream(a).is_some_and(|first| stream(b) == Some(first + 1));
        runs.chunk_by(|a, b| are_alike(a, b) && follows(a, b))
            .map(|runs| window(runs, runs.len(), len))
            .collect()
    });
    let lists = rules.lists.then(|| {
        let listed = |runs: &[Run]| {
            let len = runs.iter().fold(0, |len, run| run.seen.max(len)).next_multiple_of(SIZE_STEP);
            Block { rows: rows(runs), slices: runs.len(), len, cells: BlockCells::Listed }
        };
        runs.chunk_by(are_alike).map(listed).collect()
    });
    let ways = [whole, streams, lists].into_iter().flatten();
    ways.min_by_key(|blocks: &Vec<Block>| blocks.iter().map(Block::cost).sum::<usize>()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ANY: BlockRules = BlockRules { windows: true, lists: true, stream: Some(4096) };

    /// For sequences with these cells, of which the last so many are in the ubatch.
    fn blocks(sequences: &[(Vec<u32>, usize)], rules: BlockRules) -> Vec<(usize, usize, BlockCells)> {
        let (mut cells, mut spans) = (Vec::new(), Vec::new());
        for (own, tokens) in sequences {
            let origin = cells.len();
            cells.extend(own);
            spans.extend((0..*tokens).rev().map(|later| Span {
                origin,
                start: origin,
                end: cells.len() - later,
            }));
        }
        plan(&cells, &spans, rules).into_iter().map(|block| (block.slices, block.len, block.cells)).collect()
    }

    #[test]
    fn a_lone_sequence_reads_only_the_cells_around_its_own() {
        let window = BlockCells::Window { first: 8192, stride: 0 };
        assert_eq!(blocks(&[((8200..8500).collect(), 5)], ANY), [(1, 512, window)]);
    }

    #[test]
    fn neighbouring_streams_share_a_block_and_a_prompt_has_its_own() {
        let stream = |index: u32, len: u32, tokens| ((index * 4096..index * 4096 + len).collect(), tokens);
        let window = |first| BlockCells::Window { first, stride: 4096 };
        let found = blocks(&[stream(1, 700, 1), stream(2, 100, 1), stream(3, 300, 200)], ANY);
        assert_eq!(found, [(2, 768, window(4096)), (1, 512, window(3 * 4096))]);
    }

    #[test]
    fn interleaved_sequences_are_listed_where_a_device_can() {
        let sequences: Vec<_> = (0..32).map(|first| ((first..64000).step_by(32).collect(), 1)).collect();
        assert_eq!(blocks(&sequences, BlockRules { stream: None, ..ANY }), [(32, 2048, BlockCells::Listed)]);
        let whole = (1, 64000, BlockCells::Window { first: 0, stride: 0 });
        assert_eq!(blocks(&sequences, BlockRules { lists: false, stream: None, ..ANY }), [whole]);
    }
}
