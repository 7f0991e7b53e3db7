//! Runs of panel blocks, spread over planes.
//!
//! A core fetches several sequential streams from memory faster than one. So a block's words are dealt out in
//! turn to [`WORD_PLANES`] distant areas, with one more for its loose scale, and reading block after block is
//! all it takes.

use std::ops::Range;

use crate::formats::{Block, BlockLayout, PLANES, WORD_PLANES};
use crate::simd::{LANES, Simd, bytes_at_mut};

#[derive(Clone, Copy, Default)]
pub struct Blocks<'a> {
    /// Each has `count` times [`BlockLayout::plane_bytes`].
    planes: [&'a [u8]; PLANES],
    count: usize,
}

impl<'a> Blocks<'a> {
    /// Some of the `total` blocks that `bytes` starts with.
    #[inline(always)]
    pub fn new(layout: BlockLayout, mut bytes: &'a [u8], total: usize, range: Range<usize>) -> Self {
        let mut planes = [bytes; PLANES];
        for plane in 0..PLANES {
            let whole;
            let len = layout.plane_bytes(plane);
            (whole, bytes) = bytes.split_at(total * len);
            planes[plane] = &whole[range.start * len..range.end * len];
        }
        Self { planes, count: range.len() }
    }

    #[cfg(target_arch = "riscv64")]
    pub fn planes(&self) -> [&'a [u8]; PLANES] {
        self.planes
    }

    pub fn len(&self) -> usize {
        self.count
    }

    /// Before a loop, this lets the checks of [`Self::get`] fold away inside it.
    #[inline(always)]
    pub fn assert_whole(&self, layout: BlockLayout) {
        for plane in 0..PLANES {
            assert!(self.planes[plane].len() == self.count * layout.plane_bytes(plane));
        }
    }

    #[inline(always)]
    pub fn get<S: Simd>(&self, simd: S, layout: BlockLayout, index: usize) -> Block<'a, S> {
        let mut planes = self.planes;
        for plane in 0..PLANES {
            let len = layout.plane_bytes(plane);
            // One check for all planes; it folds away in a loop up to `len()`.
            assert!(index < self.count && planes[plane].len() == self.count * len);
            // SAFETY: just checked.
            planes[plane] =
                unsafe { std::slice::from_raw_parts(planes[plane].as_ptr().add(index * len), len) };
        }
        Block { simd, planes, piece: 0 }
    }

    /// Writes one lane's blocks as a file has them. Only a row of floats can end inside the last.
    pub fn unpack(&self, layout: BlockLayout, lane: usize, row: &mut [u8]) {
        let ((words_at, loose_at), loose) = (layout.starts(), layout.loose_bytes());
        for (index, block) in row.chunks_mut(layout.bytes()).enumerate() {
            let own = |plane: usize| &self.planes[plane][index * layout.plane_bytes(plane)..];
            let planes: [_; WORD_PLANES] = std::array::from_fn(own);
            let word = |at: usize| &planes[at % WORD_PLANES][64 * (at / WORD_PLANES) + 4 * lane..][..4];
            let end = block.len().min(words_at + 4 * layout.words);
            let (words, rest) = block[words_at..end].as_chunks_mut::<4>();
            words.iter_mut().enumerate().for_each(|(at, target)| target.copy_from_slice(word(at)));
            if !rest.is_empty() {
                rest.copy_from_slice(&word(words.len())[..rest.len()]);
            }
            block[loose_at..][..loose].copy_from_slice(&own(WORD_PLANES)[loose * lane..][..loose]);
        }
    }

    /// Asks for up to `lines` more cache lines of each plane. What is left is good for nothing else.
    #[inline(always)]
    pub fn prefetch_some<S: Simd>(&mut self, simd: S, lines: usize) {
        for _ in 0..lines {
            if self.planes[0].is_empty() {
                return;
            }
            for plane in &mut self.planes {
                if !plane.is_empty() {
                    simd.prefetch(plane.as_ptr());
                }
                *plane = plane.get(64..).unwrap_or_default();
            }
        }
    }

    /// Cache lines in the longest plane.
    pub fn lines(&self) -> usize {
        self.planes[0].len() / 64
    }
}

/// Blocks that are yet to be written.
pub struct BlocksMut<'a> {
    planes: [&'a mut [u8]; PLANES],
}

impl<'a> BlocksMut<'a> {
    pub fn new(layout: BlockLayout, mut bytes: &'a mut [u8], total: usize) -> Self {
        let mut take = |plane: usize| {
            bytes.split_off_mut(..total * layout.plane_bytes(plane)).expect("room for the blocks")
        };
        Self { planes: std::array::from_fn(&mut take) }
    }

    /// Writes the next `count` blocks from the start of each row. Meanwhile it fetches as many bytes as it reads
    /// from `upcoming` on.
    pub fn interleave<S: Simd>(
        &mut self,
        simd: S,
        layout: BlockLayout,
        rows: [&[u8]; LANES],
        count: usize,
        upcoming: *const u8,
    ) {
        assert!(layout.words >= 4 && rows.iter().all(|row| row.len() >= count * layout.bytes()));
        let (rows, (words_at, loose_at)) = (rows.map(<[u8]>::as_ptr), layout.starts());
        let lens: [usize; PLANES] = std::array::from_fn(|plane| layout.plane_bytes(plane));
        let targets: [&mut [u8]; PLANES] = std::array::from_fn(|plane| {
            self.planes[plane].split_off_mut(..count * lens[plane]).expect("room for the blocks")
        });
        simd.enter(
            #[inline(always)]
            move || {
                let (rows, targets) = (rows, targets);
                for block in 0..count {
                    let start = block * layout.bytes();
                    for quad in 0..layout.words.div_ceil(4) {
                        // The last four words may overlap the ones before.
                        let first = (4 * quad).min(layout.words - 4);
                        let mut pieces = [&[0; 16]; LANES];
                        for lane in 0..LANES {
                            // SAFETY: these words are inside a block, and every row was checked to hold all blocks.
                            pieces[lane] = unsafe { &*rows[lane].add(start + words_at + 4 * first).cast() };
                        }
                        let words = simd.transpose(pieces);
                        for index in 0..4 {
                            let (plane, line) =
                                ((first + index) % WORD_PLANES, (first + index) / WORD_PLANES);
                            simd.store(
                                words[index],
                                bytes_at_mut(targets[plane], block * lens[plane] + 64 * line),
                            );
                            simd.prefetch(upcoming.wrapping_add(LANES * start + 64 * (first + index)));
                        }
                    }
                    if layout.loose_bytes() == 1 {
                        let target = bytes_at_mut::<LANES>(targets[WORD_PLANES], LANES * block);
                        for lane in 0..LANES {
                            // SAFETY: as for the words.
                            target[lane] = unsafe { *rows[lane].add(start + loose_at) };
                        }
                    } else if layout.loose_bytes() == 2 {
                        let target =
                            bytes_at_mut::<32>(targets[WORD_PLANES], 32 * block).as_chunks_mut::<2>().0;
                        for lane in 0..LANES {
                            // SAFETY: as for the words.
                            target[lane] = unsafe { *rows[lane].add(start + loose_at).cast() };
                        }
                    }
                    if layout.loose.is_some() {
                        simd.prefetch(upcoming.wrapping_add(LANES * start + 64 * layout.words));
                    }
                }
            },
        );
    }
}
