//! Attention and MLA, and moving their keys.

use super::Lowering;
use crate::memory::{CacheId, Heads, Side};
use crate::model::blocks::{Attention, KvSource, Mla, MlaQuery, OwnKv};
use crate::model::rope::RopeSettings;
use crate::program::{
    Attend, Columns, HeadOps, KvSlot, Op, Program, ProgramBuilder, Reach, RopeStyle, Rotation, Scale,
    StoreKv, ValueId,
};

/// Tokens times heads that are in MLA's latent space at once, where a head is several times its usual size.
const SLAB_HEADS: usize = 2048;

/// The values of a program that hold the context's RoPE tables.
pub struct RopeTables(Vec<(ValueId, RopeStyle)>);

impl RopeTables {
    pub fn new(builder: &mut ProgramBuilder, settings: &RopeSettings, op: fn(usize, ValueId) -> Op) -> Self {
        let tables = settings.configs().enumerate().filter_map(|(table, config)| {
            let style = config.style()?;
            Some((builder.define(2 * config.pairs, |to| op(table, to)), style))
        });
        Self(tables.collect())
    }

    /// `None` in a model without RoPE.
    fn rotation(&self, reach: Reach, skipped: usize) -> Option<Rotation> {
        let &(table, style) = if reach == Reach::Full { self.0.first() } else { self.0.last() }?;
        Some(Rotation { table, style, skipped })
    }
}

/// A layer whose cached keys have been through RoPE.
pub struct ShiftedKeys {
    layer: usize,
    reach: Reach,
    skipped: usize,
}

pub fn shift(settings: &RopeSettings, shifted: &[ShiftedKeys], cache: CacheId) -> Program {
    let mut builder = ProgramBuilder::default();
    let tables = RopeTables::new(&mut builder, settings, |table, to| Op::ShiftTable { table, to });
    for &ShiftedKeys { layer, reach, skipped } in shifted.iter().filter(|keys| keys.reach.cache() == cache) {
        let rotation = tables.rotation(reach, skipped);
        rotation
            .into_iter()
            .for_each(|rotation| builder.push(Op::ShiftKeys { slot: KvSlot { cache, layer }, rotation }));
    }
    builder.finish()
}

impl Lowering {
    pub(super) fn attention(&mut self, block: Attention, input: ValueId, out: ValueId) {
        let Attention { query, query_norm, gated, reach, score_cap, sinks, output, .. } = block;
        let (query_row_norm, key_row_norm) = block.row_norms.map(|norms| (norms.query, norms.key)).unzip();
        let rotation = self.rope.rotation(reach, 0).filter(|_| block.rope);
        let (layer, queries) = match block.kv {
            KvSource::OfLayer(layer) => (layer, self.builder.product(input, query)),
            KvSource::Own(OwnKv { key, value, key_norm, value_norm }) => {
                // In the last such layer only the outputs need their queries, which therefore come after the store.
                let mut query = Some(query);
                let joint = query.take_if(|_| self.last_with_memory != Some(self.layer));
                let [queries, keys, values] =
                    self.builder.optional_products(input, [joint, Some(key), value]);
                let keys = keys.expect("there is a matrix for them");
                self.builder.normalize(key_row_norm, keys);
                self.store(reach, Side::Key, keys, HeadOps { norm: key_norm, rotation, gains: None });
                self.store(
                    reach,
                    Side::Value,
                    values.unwrap_or(keys),
                    HeadOps { norm: value_norm, ..HeadOps::default() },
                );
                let late = query.map(|query| self.builder.product(input, query));
                (self.layer, queries.or(late).expect("they come early or late"))
            }
        };
        self.builder.normalize(query_row_norm, queries);
        let (slot, masked) = (KvSlot { cache: reach.cache(), layer }, reach == Reach::Masked);
        let (heads, scale) =
            (HeadOps { norm: query_norm, rotation, gains: self.query_gains }, Scale::Fixed(block.scale));
        let results = self.builder.define(output.inputs, |to| {
            Op::Attend(Attend { slot, masked, queries, heads, gated, scale, score_cap, sinks, to })
        });
        self.builder.add_product(results, output, out);
    }

    pub(super) fn mla(&mut self, block: Mla, input: ValueId, out: ValueId) {
        let Heads { dim_k, dim_v: rank, .. } = block.heads();
        let Mla {
            n_head, query: MlaQuery { reduce, expand }, query_to_latent, latent_to_value, output, ..
        } = block;
        let rotation = self.rope.rotation(Reach::Full, rank);
        let keys = self.builder.product(input, block.compress);
        self.store(
            Reach::Full,
            Side::Key,
            keys,
            HeadOps { norm: Some(block.latent_norm), rotation, gains: None },
        );

        let reduced = reduce.map_or(input, |(reduce, norm)| {
            let reduced = self.builder.product(input, reduce);
            self.builder.normalize(Some(norm), reduced);
            reduced
        });
        let (dim_query, dim_nope) = (expand.outputs / n_head, query_to_latent.inputs);
        let (queries, results) = (self.builder.product(reduced, expand), self.builder.value(output.inputs));
        let ops = self.builder.body(|builder| {
            let latent = builder.define(n_head * dim_k, |to| Op::MatMulHeads {
                input: queries,
                stack: query_to_latent,
                n_head,
                to,
            });
            let (from, to) =
                (Columns { value: queries, first: dim_nope }, Columns { value: latent, first: rank });
            builder.push(Op::Copy { from, to, parts: n_head, len: dim_k - rank });
            let mixed = builder.define(n_head * rank, |to| {
                Op::Attend(Attend {
                    slot: KvSlot { cache: CacheId::Full, layer: self.layer },
                    masked: false,
                    queries: latent,
                    heads: HeadOps { norm: None, rotation, gains: self.query_gains },
                    gated: false,
                    scale: Scale::MlaGainOver((dim_query as f32).sqrt()),
                    score_cap: None,
                    sinks: None,
                    to,
                })
            });
            builder.push(Op::MatMulHeads { input: mixed, stack: latent_to_value, n_head, to: results });
        });
        self.builder.push(Op::Slabs { rows: SLAB_HEADS.div_ceil(n_head), ops });
        self.builder.add_product(results, output, out);
    }

    fn store(&mut self, reach: Reach, side: Side, from: ValueId, heads: HeadOps) {
        let layer = self.layer;
        self.shifted.extend(heads.rotation.map(|Rotation { skipped, .. }| ShiftedKeys {
            layer,
            reach,
            skipped,
        }));
        self.builder.push(Op::StoreKv(StoreKv {
            slot: KvSlot { cache: reach.cache(), layer },
            side,
            from,
            heads,
        }));
    }
}
