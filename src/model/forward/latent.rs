//! Attention over a compressed cache.

use super::{Scratch, Work};
use crate::backend::cpu::{Finish, HeadSteps, Queries, Scoring};
use crate::error::Result;
use crate::memory::{CacheView, Heads, Side};
use crate::model::blocks::Latent;

/// Tokens times heads that are in the compressed space at once, where a head is several times its usual size.
pub const SLAB_HEADS: usize = 2048;

impl Work<'_, '_> {
    pub(super) fn store_latent(&mut self, layer: usize, block: &Latent, rows: &[f32]) -> Result<()> {
        let keys = self.projector.project_into(rows, &block.compress, &mut self.scratch.keys)?;
        let angles = self.rope.angles(block.turning(), &self.scratch.angles);
        let steps = HeadSteps { norm: Some(&block.compressed_norm), angles, gains: None };
        let CacheView { store, cells, .. } = &mut self.pass.full;
        self.projector.executor.store((store, layer), Side::Key, cells, steps, keys)
    }

    /// Adds the block's output to `out`.
    pub(super) fn attend_to_latent(
        &mut self,
        layer: usize,
        block: &Latent,
        rows: &[f32],
        out: &mut [f32],
    ) -> Result<()> {
        let Scratch { tokens, angles, query_gains, queries, keys, values, inner, .. } = &mut *self.scratch;
        let (projector, CacheView { store, visible, .. }) = (&mut self.projector, &self.pass.full);
        let (n_head, Heads { dim_k, dim_v: rank, .. }) = (block.n_head, block.heads());
        let (dim_query, dim_still) = (block.query.expand.outputs / n_head, block.query_to_latent.inputs);

        let reduced = match &block.query.reduce {
            Some((reduce, norm)) => {
                let reduced = projector.project_into(rows, reduce, keys)?;
                projector.executor.normalize(norm, reduced);
                reduced
            }
            None => rows,
        };
        projector.project_into(reduced, &block.query.expand, queries)?;

        let steps = HeadSteps {
            norm: None,
            angles: self.rope.angles(block.turning(), angles),
            gains: self.network.positioning.temperature.map(|_| &query_gains[..]),
        };
        let scoring = Scoring::scaled(self.rope.latent_gain / (dim_query as f32).sqrt());
        let slab = SLAB_HEADS.div_ceil(n_head);
        let results =
            inner.resize(tokens.len() * block.output.inputs)?.chunks_mut(slab * block.output.inputs);
        for ((tokens, queries), results) in
            tokens.chunks(slab).zip(queries.chunks(slab * n_head * dim_query)).zip(results)
        {
            let compressed = keys.resize(tokens.len() * n_head * dim_k)?;
            projector.project_heads(queries, &block.query_to_latent, n_head, tokens.len(), compressed)?;
            for (head, query) in compressed.chunks_exact_mut(dim_k).zip(queries.chunks_exact(dim_query)) {
                head[rank..].copy_from_slice(&query[dim_still..]);
            }
            let queries = Queries { tokens, rows: compressed, gated: false, steps, scoring };
            let mixed = values.resize(tokens.len() * n_head * rank)?;
            projector.executor.attend((store, layer), visible, &queries, mixed)?;
            projector.project_heads(mixed, &block.latent_to_value, n_head, tokens.len(), results)?;
        }
        projector.project(inner, Finish::Add, [(&block.output, out)])
    }
}
