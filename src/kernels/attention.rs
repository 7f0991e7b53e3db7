//! Attention for the query heads that share one K and V head.
//!
//! A token's cells are walked in spans of [`SPAN`], counted from its first. Each span is decoded once for all
//! queries. A query's arithmetic depends only on its own cells: what it may not see adds an exact zero.

use std::ops::Range;

use super::cache_rows::decode;
use super::simd::{Floats, LANES, Line, Simd};
use super::view::GridMut;
use crate::quant::TensorType;

/// Cells whose rows of one head lie together.
pub const CHUNK_CELLS: usize = 32;

const SPAN: usize = 32;
const SPAN_LINES: usize = SPAN / LANES;
/// Queries that go through a span together.
const GROUP: usize = 4;

/// One head's rows in every cell.
#[derive(Clone, Copy)]
pub struct HeadRows<'a> {
    pub ty: TensorType,
    pub dim: usize,
    pub bytes: &'a [u8],
    pub chunk_stride: usize,
}

pub struct Attention<'a> {
    pub keys: HeadRows<'a>,
    pub values: HeadRows<'a>,
    /// The cells of all tokens here: token `i` sees the first `visible[i].len()`.
    pub cells: &'a [u32],
    pub visible: &'a [Range<usize>],
    pub heads: usize,
    /// As `[token][head]`.
    pub queries: &'a [f32],
    pub scale: f32,
}

/// Lines of one decoded row. They are even in number, since products take two at a time.
fn row_lines(dim: usize) -> usize {
    dim.div_ceil(LANES).next_multiple_of(2)
}

/// The scratch that this many queries (tokens times heads) need.
pub fn attention_lines(queries: usize, dim_k: usize, dim_v: usize) -> usize {
    let widest = row_lines(dim_k.max(dim_v));
    2 * SPAN * widest + queries * (SPAN_LINES + 2 + row_lines(dim_v))
}

impl HeadRows<'_> {
    #[inline(always)]
    fn row(&self, cell: u32, len: usize) -> &[u8] {
        &self.bytes[cell as usize / CHUNK_CELLS * self.chunk_stride + cell as usize % CHUNK_CELLS * len..]
            [..len]
    }

    /// Decodes the span from `start` on, and fetches the one after it.
    #[inline(always)]
    fn decode_span<S: Simd>(&self, simd: S, cells: &[u32], start: usize, rows: &mut [Line]) {
        let len = self.ty.row_bytes(self.dim);
        for (index, lines) in
            (start..cells.len().min(start + SPAN)).zip(rows.chunks_exact_mut(row_lines(self.dim)))
        {
            decode(simd, self.ty, self.row(cells[index], len), lines);
            if let Some(&ahead) = cells.get(index + SPAN) {
                for line in self.row(ahead, len).chunks(64) {
                    simd.prefetch(line.as_ptr());
                }
            }
        }
    }
}

impl Attention<'_> {
    #[inline(always)]
    fn query(&self, index: usize) -> &[f32] {
        &self.queries[index * self.keys.dim..][..self.keys.dim]
    }

    /// How many cells of the span from `start` on the query sees.
    #[inline(always)]
    fn seen(&self, query: usize, start: usize) -> usize {
        self.visible[query / self.heads].len().saturating_sub(start).min(SPAN)
    }

    /// The queries in groups, each with the most cells that one of them sees. Groups that see none are left out.
    #[inline(always)]
    fn groups(&self, start: usize) -> impl Iterator<Item = (Range<usize>, usize)> {
        let count = self.visible.len() * self.heads;
        let groups = (0..count).step_by(GROUP).map(move |first| first..count.min(first + GROUP));
        groups
            .map(move |group| (group.clone(), group.map(|query| self.seen(query, start)).max().unwrap_or(0)))
            .filter(|&(_, seen)| seen > 0)
    }
}

/// `out` has a row for each token, of `heads` value heads.
#[inline(always)]
pub fn attend<S: Simd>(simd: S, task: &Attention, out: &mut GridMut, scratch: &mut [Line]) {
    let (queries, dim_k, dim_v) = (task.visible.len() * task.heads, task.keys.dim, task.values.dim);
    let (lines_k, lines_v) = (row_lines(dim_k), row_lines(dim_v));
    let (rows, scratch) = scratch.split_at_mut(SPAN * lines_k.max(lines_v));
    let (columns, scratch) = scratch.split_at_mut(SPAN * lines_k);
    let (scores, scratch) = scratch.split_at_mut(queries * SPAN_LINES);
    let (peaks, scratch) = scratch.split_at_mut(queries.div_ceil(LANES));
    let (totals, scratch) = scratch.split_at_mut(queries);
    let (peaks, mixes) = (Line::floats_mut(peaks), &mut scratch[..queries * lines_v]);
    peaks.fill(f32::MIN);
    totals.fill(Line::default());
    mixes.fill(Line::default());

    for start in (0..task.cells.len()).step_by(SPAN) {
        task.keys.decode_span(simd, task.cells, start, rows);
        transpose(simd, rows, lines_k, dim_k, columns);
        for (group, _) in task.groups(start) {
            let mut factors = [&[][..]; GROUP];
            for (factors, query) in factors.iter_mut().zip(group.clone()) {
                *factors = task.query(query);
            }
            let scores = &mut scores[group.start * SPAN_LINES..group.end * SPAN_LINES];
            scores.fill(Line::default());
            add_products(simd, &factors[..group.len()], columns, SPAN_LINES, scores);
            for (query, scores) in group.zip(scores.as_chunks_mut().0) {
                let mix = &mut mixes[query * lines_v..][..lines_v];
                weigh(
                    simd,
                    task.scale,
                    task.seen(query, start),
                    scores,
                    &mut peaks[query],
                    &mut totals[query],
                    mix,
                );
            }
        }
        task.values.decode_span(simd, task.cells, start, rows);
        for (group, seen) in task.groups(start) {
            let mut factors = [&[][..]; GROUP];
            for (factors, query) in factors.iter_mut().zip(group.clone()) {
                *factors = &Line::floats(&scores[query * SPAN_LINES..])[..seen];
            }
            let mixes = &mut mixes[group.start * lines_v..group.end * lines_v];
            add_products(simd, &factors[..group.len()], rows, lines_v, mixes);
        }
    }

    for (query, (mix, total)) in mixes.chunks_exact(lines_v).zip(totals).enumerate() {
        let total = Floats::load(simd, &total.0).sum();
        let scale = if total == 0.0 { 0.0 } else { 1.0 / total };
        let out = &mut out.row(query / task.heads)[query % task.heads * dim_v..][..dim_v];
        for (out, mix) in out.iter_mut().zip(Line::floats(mix)) {
            *out = mix * scale;
        }
    }
}

/// Turns a span's rows into `[dimension][cell]`, so that a lane is a cell and no sum runs across lanes.
#[inline(always)]
fn transpose<S: Simd>(simd: S, rows: &[Line], row_lines: usize, dim: usize, columns: &mut [Line]) {
    let quads = zerocopy::IntoBytes::as_bytes(rows).as_chunks::<16>().0;
    let row_quads = 4 * row_lines;
    assert!(quads.len() >= SPAN * row_quads && dim <= 4 * row_quads);
    for (quad, columns) in
        columns.as_chunks_mut::<{ 4 * SPAN_LINES }>().0[..dim.div_ceil(4)].iter_mut().enumerate()
    {
        for half in 0..SPAN_LINES {
            let mut pieces = [&quads[0]; LANES];
            for (lane, piece) in pieces.iter_mut().enumerate() {
                // SAFETY: the row is below `SPAN` and the quad below `row_quads`, as checked above.
                *piece = unsafe { quads.get_unchecked((half * LANES + lane) * row_quads + quad) };
            }
            for (word, column) in simd.transpose(pieces).into_iter().enumerate() {
                Floats(simd, column).store(&mut columns[word * SPAN_LINES + half].0);
            }
        }
    }
}

/// One step of the running softmax: turns a span's scores into weights, and rescales what came before.
#[inline(always)]
fn weigh<S: Simd>(
    simd: S,
    scale: f32,
    seen: usize,
    scores: &mut [Line; SPAN_LINES],
    peak: &mut f32,
    total: &mut Line,
    mix: &mut [Line],
) {
    if seen < SPAN {
        Line::floats_mut(scores)[seen..].fill(f32::NEG_INFINITY);
    }
    let scaled = [Floats::load(simd, &scores[0].0) * scale, Floats::load(simd, &scores[1].0) * scale];
    let largest = scaled[0].max(scaled[1]).largest();
    let mut sum = Floats::load(simd, &total.0);
    if largest > *peak {
        let shrink = Floats::splat(simd, *peak - largest).exp();
        for line in mix {
            (Floats::load(simd, &line.0) * shrink).store(&mut line.0);
        }
        (sum, *peak) = (sum * shrink, largest);
    }
    for (scaled, line) in scaled.into_iter().zip(scores) {
        let weights = (scaled - *peak).exp();
        weights.store(&mut line.0);
        sum = sum + weights;
    }
    sum.store(&mut total.0);
}

/// `sums[q] += factors[q][k] * rows[k]` for each `k` in turn. Rows and sums are `width` lines wide.
#[inline(always)]
fn add_products<S: Simd>(simd: S, factors: &[&[f32]], rows: &[Line], width: usize, sums: &mut [Line]) {
    match *factors {
        [a, b, c, d] => product_tiles::<S, 4, 1>(simd, [a, b, c, d], rows, width, sums),
        [a, b, c] => product_tiles::<S, 3, 1>(simd, [a, b, c], rows, width, sums),
        [a, b] => product_tiles::<S, 2, 2>(simd, [a, b], rows, width, sums),
        [a] => product_tiles::<S, 1, 2>(simd, [a], rows, width, sums),
        _ => unreachable!("a group has one to four queries"),
    }
}

#[inline(always)]
fn product_tiles<S: Simd, const QUERIES: usize, const LINES: usize>(
    simd: S,
    factors: [&[f32]; QUERIES],
    rows: &[Line],
    width: usize,
    sums: &mut [Line],
) {
    let steps = factors[0].len();
    assert!(
        width % LINES == 0
            && rows.len() >= steps * width
            && factors.iter().all(|factors| factors.len() == steps)
    );
    for first in (0..width).step_by(LINES) {
        let mut tile = [[Floats::splat(simd, 0.0); LINES]; QUERIES];
        for query in 0..QUERIES {
            for line in 0..LINES {
                tile[query][line] = Floats::load(simd, &sums[query * width + first + line].0);
            }
        }
        for step in 0..steps {
            for line in 0..LINES {
                // SAFETY: `step < steps` and `first + line < width`, and the lengths were checked above.
                let row = Floats::load(simd, unsafe { &rows.get_unchecked(step * width + first + line).0 });
                for query in 0..QUERIES {
                    // SAFETY: as above.
                    let factor = Floats::splat(simd, unsafe { *factors[query].get_unchecked(step) });
                    tile[query][line] = row.mul_add(factor, tile[query][line]);
                }
            }
        }
        for query in 0..QUERIES {
            for line in 0..LINES {
                tile[query][line].store(&mut sums[query * width + first + line].0);
            }
        }
    }
}
