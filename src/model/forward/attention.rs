//! Attention with a key and a value for each KV head.

use super::{Scratch, Work};
use crate::backend::cpu::{Finish, HeadSteps, Queries, Scoring, Span};
use crate::error::Result;
use crate::memory::{CacheView, Side, Visibility};
use crate::model::Pass;
use crate::model::blocks::{Attention, KeysAndValues, Mask};
use crate::model::rope::Reach;
use crate::os::grow::Grow;

impl<'p> Pass<'p> {
    fn cache(&mut self, reach: Reach) -> Result<&mut CacheView<'p>> {
        match reach {
            Reach::Full | Reach::Masked => Ok(&mut self.full),
            Reach::Window => {
                self.window.as_mut().ok_or_else(|| unsupported!("a sliding window needs a cache"))
            }
        }
    }
}

impl Work<'_, '_> {
    /// Lists what is left of each token's sight under the mask.
    pub(super) fn narrow_sight(&mut self, Mask { behind, ahead }: Mask) -> Result<()> {
        let CacheView { cells: own_cells, visible, .. } = &self.pass.full;
        let narrow = |(&Span { origin, start, end }, own_cell): (&Span, &u32)| {
            // A token that is computed again has no new cell, and is the last that it sees.
            let own = visible.cells[..end].iter().rposition(|cell| cell == own_cell).unwrap_or(end - 1);
            Span { origin, start: own.saturating_sub(behind).max(start), end: end.min(own + 1 + ahead) }
        };
        let Visibility { cells, spans } = &mut self.scratch.masked;
        cells.clear();
        spans.clear();
        cells.try_extend(visible.cells.iter().copied(), "a pass's buffers")?;
        spans.try_extend(visible.spans.iter().zip(*own_cells).map(narrow), "a pass's buffers")
    }

    /// `with_queries` saves a step where all tokens will need theirs.
    pub(super) fn store_keys_and_values(
        &mut self,
        layer: usize,
        block: &Attention,
        rows: &[f32],
        with_queries: bool,
    ) -> Result<()> {
        let (Scratch { angles, has_queries, queries, keys, values, .. }, projector) =
            (&mut *self.scratch, &mut self.projector);
        *has_queries = false;
        let KeysAndValues::Own(own) = &block.keys_and_values else { return Ok(()) };
        let n_tokens = self.pass.input.len();
        let key = (&own.key, keys.resize(n_tokens * own.key.outputs)?);
        match &own.value {
            Some(value) if with_queries => {
                let query = (&block.query, queries.resize(n_tokens * block.query.outputs)?);
                projector.project(
                    rows,
                    Finish::Store,
                    [query, key, (value, values.resize(n_tokens * value.outputs)?)],
                )?;
                *has_queries = true;
            }
            Some(value) => {
                projector.project(
                    rows,
                    Finish::Store,
                    [key, (value, values.resize(n_tokens * value.outputs)?)],
                )?;
            }
            None => projector.project(rows, Finish::Store, [key])?,
        }
        if let Some(norms) = &block.row_norms {
            projector.executor.normalize(&norms.key, keys);
        }

        let CacheView { store, cells, .. } = self.pass.cache(block.reach)?;
        let angles = block.turning().and_then(|turning| self.rope.angles(turning, angles));
        let steps = HeadSteps { norm: own.key_norm.as_ref(), angles, gains: None };
        projector.executor.store((store, layer), Side::Key, cells, steps, keys)?;
        let steps = HeadSteps { norm: own.value_norm.as_ref(), ..HeadSteps::default() };
        projector.executor.store(
            (store, layer),
            Side::Value,
            cells,
            steps,
            if own.value.is_some() { values } else { keys },
        )
    }

    /// Leaves the heads' results in `inner`.
    pub(super) fn attend(&mut self, layer: usize, block: &Attention, rows: &[f32]) -> Result<()> {
        let Scratch { tokens, angles, query_gains, masked, has_queries, queries, inner, .. } =
            &mut *self.scratch;
        if !*has_queries {
            self.projector.project_into(rows, &block.query, queries)?;
        }
        if let Some(norms) = &block.row_norms {
            self.projector.executor.normalize(&norms.query, queries);
        }
        let steps = HeadSteps {
            norm: block.query_norm.as_ref(),
            angles: block.turning().and_then(|turning| self.rope.angles(turning, angles)),
            gains: self.network.positioning.temperature.map(|_| &query_gains[..]),
        };
        let scoring = Scoring { scale: block.scale, cap: block.score_cap, sinks: block.sinks.as_deref() };
        let queries = Queries { tokens, rows: queries, gated: block.gated, steps, scoring };
        let layer = match block.keys_and_values {
            KeysAndValues::Own(_) => layer,
            KeysAndValues::OfLayer(earlier) => earlier,
        };
        let CacheView { store, visible, .. } = self.pass.cache(block.reach)?;
        self.projector.executor.attend(
            (store, layer),
            if block.reach == Reach::Masked { masked } else { visible },
            &queries,
            inner.resize(tokens.len() * block.output.inputs)?,
        )
    }
}
