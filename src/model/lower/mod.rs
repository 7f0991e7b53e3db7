//! Turns a [`Network`] into the programs that a back end runs.

mod attention;
mod ends;
mod ffn;
mod recurrent;

use super::Config;
use super::blocks::{Block, Layer, Network, Residual};
use super::rope::RopeSettings;
use crate::memory::{CacheId, LayerMemory};
use crate::program::{Columns, Elementwise, Linear, Norm, Op, Program, ProgramBuilder, ValueId, Write};
use attention::{RopeTables, ShiftedKeys};

pub struct Programs {
    /// From tokens to logits and embeddings.
    pub forward: Program,
    /// From a pooled row to its embedding.
    pub embed_pooled: Program,
    /// From a row to its rank scores.
    pub classify: Program,
    /// By [`CacheId`]: moves the keys of a cache.
    pub shift: [Program; 2],
}

pub fn lower(network: Network, config: &Config) -> Programs {
    let Network { embedding, rope, layers, output_norm, output, logit_cap, pipeline, classifier, .. } =
        network;
    let embed_pooled = ends::embed_pooled(&pipeline, config);
    let mut lowering = Lowering::new(&rope, &layers);
    let stream = lowering.embed(embedding, config.n_embd);
    for (index, layer) in layers.into_iter().enumerate() {
        lowering.layer(index, layer, stream);
    }
    let Lowering { mut builder, shifted, .. } = lowering;
    builder.normalize(output_norm, stream);
    builder.logits(stream, output, logit_cap, config.n_vocab);
    builder.embeddings(stream, pipeline, config);
    builder.narrow_to_outputs();
    Programs {
        forward: builder.finish(),
        embed_pooled,
        classify: ends::classify(classifier, config),
        shift: CacheId::ALL.map(|cache| attention::shift(&rope, &shifted, cache)),
    }
}

/// The forward program so far. Each block's method adds that block's output for `input` to `out`.
struct Lowering {
    builder: ProgramBuilder,
    rope: RopeTables,
    query_gains: Option<ValueId>,
    per_layer_embeddings: Option<ValueId>,
    shifted: Vec<ShiftedKeys>,
    layer: usize,
    /// The last layer that keeps anything of a token.
    last_with_memory: Option<usize>,
}

impl Lowering {
    fn new(rope: &RopeSettings, layers: &[Layer]) -> Self {
        let mut builder = ProgramBuilder::default();
        let tables = RopeTables::new(&mut builder, rope, |table, to| Op::RopeTable { table, to });
        let query_gains =
            rope.temperature.map(|temperature| builder.define(1, |to| Op::QueryGains { temperature, to }));
        let last_with_memory = layers.iter().rposition(|layer| layer.memory() != LayerMemory::default());
        let (per_layer_embeddings, shifted, layer) = Default::default();
        Self { builder, rope: tables, query_gains, per_layer_embeddings, shifted, layer, last_with_memory }
    }

    fn layer(&mut self, index: usize, Layer { blocks, scale, deepstack, steered }: Layer, stream: ValueId) {
        self.layer = index;
        self.builder.push(Op::Layer(index));
        blocks.into_iter().for_each(|residual| self.residual(residual, stream, stream));
        let steps = [
            scale.map(Elementwise::Scale),
            steered.then_some(Elementwise::AddControl(index)),
            deepstack.map(Elementwise::AddDeepstack),
        ];
        steps.into_iter().flatten().for_each(|step| self.builder.apply(step, stream));
    }

    fn residual(
        &mut self,
        Residual { pre_norm, block, output_norm, post_norm }: Residual,
        stream: ValueId,
        out: ValueId,
    ) {
        let input = match pre_norm {
            Some(norm) => self.builder.normalized(norm, stream),
            // A block may add to `out` while it still needs its input.
            None if stream == out && output_norm.is_none() => {
                self.builder.columns(stream, 0..self.builder.width(stream))
            }
            None => stream,
        };
        match output_norm {
            Some(norm) => {
                let update = self.builder.zeros(self.builder.width(out));
                self.block(block, stream, input, update);
                self.builder.push(Op::Norm { norm, from: update, to: out, write: Write::Add });
            }
            None => self.block(block, stream, input, out),
        }
        self.builder.normalize(post_norm, out);
    }

    /// `input` is `stream` after the pre-norm.
    fn block(&mut self, block: Block, stream: ValueId, input: ValueId, out: ValueId) {
        match block {
            Block::Attention(block) => self.attention(block, input, out),
            Block::Mla(block) => self.mla(block, input, out),
            Block::DeltaNet(block) => self.delta_net(block, input, out),
            Block::ShortConv(block) => self.short_conv(block, input, out),
            Block::Mamba2(block) => self.mamba2(block, input, out),
            Block::Ffn(block) => self.ffn(block, None, input, out),
            Block::Moe(block) => self.moe(block, stream, input, out),
            Block::PerLayerInput(block) => self.per_layer_input(block, input, out),
            Block::Parallel(branches) => {
                branches.into_iter().for_each(|branch| self.residual(branch, input, out))
            }
        }
    }
}

/// The steps that most blocks are made of.
impl ProgramBuilder {
    /// A new value, which `op` writes.
    fn define(&mut self, width: usize, op: impl FnOnce(ValueId) -> Op) -> ValueId {
        let value = self.value(width);
        self.push(op(value));
        value
    }

    fn zeros(&mut self, width: usize) -> ValueId {
        self.define(width, |to| Op::Elementwise(Elementwise::Zero, to))
    }

    fn columns(&mut self, value: ValueId, columns: std::ops::Range<usize>) -> ValueId {
        let (from, len) = (Columns { value, first: columns.start }, columns.len());
        self.define(len, |value| Op::Copy { from, to: Columns { value, first: 0 }, parts: 1, len })
    }

    fn apply(&mut self, function: Elementwise, rows: ValueId) {
        self.push(Op::Elementwise(function, rows));
    }

    fn normalized(&mut self, norm: Norm, from: ValueId) -> ValueId {
        self.define(self.width(from), |to| Op::Norm { norm, from, to, write: Write::Store })
    }

    /// In place.
    fn normalize(&mut self, norm: Option<Norm>, rows: ValueId) {
        norm.into_iter()
            .for_each(|norm| self.push(Op::Norm { norm, from: rows, to: rows, write: Write::Store }));
    }

    /// The products of one input with those matrices that there are.
    fn optional_products<const N: usize>(
        &mut self,
        input: ValueId,
        matrices: [Option<Linear>; N],
    ) -> [Option<ValueId>; N] {
        let values =
            matrices.each_ref().map(|linear| linear.as_ref().map(|linear| self.value(linear.outputs)));
        let products = matrices.into_iter().flatten().zip(values.into_iter().flatten()).collect();
        self.push(Op::MatMul { input, products, write: Write::Store });
        values
    }

    fn products<const N: usize>(&mut self, input: ValueId, matrices: [Linear; N]) -> [ValueId; N] {
        self.optional_products(input, matrices.map(Some)).map(|value| value.expect("each matrix is there"))
    }

    fn product(&mut self, input: ValueId, linear: Linear) -> ValueId {
        self.products(input, [linear])[0]
    }

    fn add_product(&mut self, input: ValueId, linear: Linear, out: ValueId) {
        self.push(Op::MatMul { input, products: vec![(linear, out)], write: Write::Add });
    }
}
