//! What a pass works out for its tokens before the first layer.

use super::{Forward, Work};
use crate::backend::cpu::{Activation, Finish};
use crate::error::Result;
use crate::model::blocks::{LayerEmbeddings, OwnEmbedding};
use crate::model::{Input, Pass};

impl Forward<'_, '_> {
    pub(super) fn embed(&mut self) -> Result<()> {
        let Work { network, projector, scratch, pass, .. } = &mut self.work;
        let (embedding, input, n_embd) = (&network.embedding, pass.input, self.config.n_embd);
        let surroundings = pass.surroundings;
        scratch.tokens.clear();
        scratch.tokens.extend(0..input.len() as u32);

        let (hidden, table) = (self.stream.hidden.resize(input.len() * n_embd)?, &embedding.tokens);
        let tokens = projector.weights.matrix(table.weights, 0);
        projector.executor.for_rows(hidden, n_embd, |index, row| {
            let scale = match input[index] {
                Input::Token(token) => {
                    tokens.read_row(token as usize, row);
                    table.factor
                }
                Input::Embedding(values) => {
                    row.copy_from_slice(&values[..n_embd]);
                    embedding.given_scale
                }
            };
            if scale != 1.0 {
                row.iter_mut().for_each(|value| *value *= scale);
            }
        });
        if let Some(last_type) = embedding.types.len().checked_sub(1) {
            projector.executor.for_rows(hidden, n_embd, |index, row| {
                let addend = &embedding.types[usize::from(surroundings[index].is_second_text).min(last_type)];
                row.iter_mut().zip(addend).for_each(|(value, addend)| *value += addend);
            });
        }
        if let Some(table) = embedding.positions.map(|table| projector.weights.matrix(table, 0)) {
            let learned = scratch.inner.resize(n_embd)?;
            for (&[position, ..], row) in pass.positions.iter().zip(hidden.chunks_exact_mut(n_embd)) {
                let count = table.rows;
                ensure!(
                    (position as usize) < count,
                    "position {position} is past the model's {count} positions"
                );
                table.read_row(position as usize, learned);
                projector.executor.add(learned, row);
            }
        }
        projector.adapt_embeddings(table, input, hidden)?;
        if let Some(norm) = &embedding.norm {
            projector.executor.normalize(norm, hidden);
        }
        if let Some(for_layers) = &embedding.for_layers {
            self.work.embed_for_layers(for_layers, hidden)?;
        }
        self.work.tabulate_positions()
    }
}

impl Work<'_, '_> {
    fn tabulate_positions(&mut self) -> Result<()> {
        let (executor, Pass { positions, surroundings, .. }) = (&mut self.projector.executor, &self.pass);
        for (frequencies, angles) in self.rope.tables().zip(&mut self.scratch.angles) {
            let len = frequencies.row_len();
            let table = angles.resize(positions.len() * len)?;
            executor.for_rows(table, len, |index, row| {
                frequencies.fill_position(positions[index], surroundings[index].length, row)
            });
        }
        if let Some(temperature) = self.network.positioning.temperature {
            let gains = self.scratch.query_gains.resize(positions.len())?;
            gains
                .iter_mut()
                .zip(*positions)
                .for_each(|(gain, position)| *gain = temperature.gain(position[0]));
        }
        Ok(())
    }

    fn embed_for_layers(&mut self, embeddings: &LayerEmbeddings, hidden: &[f32]) -> Result<()> {
        let (projector, LayerEmbeddings { table, projection, norm }) = (&mut self.projector, embeddings);
        let rows = projector.project_into(hidden, projection, &mut self.scratch.layer_embeddings)?;
        projector.executor.normalize(norm, rows);
        let (matrix, learned) =
            (projector.weights.matrix(table.weights, 0), self.scratch.inner.resize(table.inputs)?);
        for (input, row) in self.pass.input.iter().zip(rows.chunks_exact_mut(table.inputs)) {
            // A picture's rows count as the padding token.
            matrix.read_row(if let Input::Token(token) = *input { token as usize } else { 0 }, learned);
            row.iter_mut().zip(&*learned).for_each(|(value, learned)| *value += learned * table.factor);
        }
        Ok(())
    }

    pub(super) fn add_own_embedding(
        &mut self,
        layer: usize,
        block: &OwnEmbedding,
        rows: &[f32],
        out: &mut [f32],
    ) -> Result<()> {
        let (scratch, len) = (&mut *self.scratch, block.gate.outputs);
        let gates = self.projector.project_into(rows, &block.gate, &mut scratch.gates)?;
        let inner = scratch.inner.resize(gates.len())?;
        for (&token, row) in scratch.tokens.iter().zip(inner.chunks_exact_mut(len)) {
            let part = token as usize * self.network.layers.len() + layer;
            row.copy_from_slice(&scratch.layer_embeddings[part * len..][..len]);
        }
        self.projector.executor.activate(Activation::Gelu, Some(gates), inner, len);
        self.projector.project(inner, Finish::Add, [(&block.output, out)])
    }
}
