//! The operations on a KV cache.

use super::{Norm, Rope, RopeStyle, ValueId};
use crate::memory::{CacheId, Side};

/// How far back a layer attends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Full,
    /// Sliding-window attention with a cache of its own, which drops the tokens that have left the window.
    Swa,
    /// A sliding window over the cache of the whole context.
    Masked,
}

impl Reach {
    pub fn cache(self) -> CacheId {
        if self == Self::Swa { CacheId::Swa } else { CacheId::Full }
    }
}

/// Where one layer's keys and values are kept.
#[derive(Clone, Copy, Debug)]
pub struct KvSlot {
    pub cache: CacheId,
    pub layer: usize,
}

/// RoPE on each head.
#[derive(Clone, Copy, Debug)]
pub struct Rotation {
    /// From [`super::Op::RopeTable`].
    pub table: ValueId,
    pub style: RopeStyle,
    /// The elements of a head that come before those that are rotated.
    pub skipped: usize,
}

/// What each head goes through before it meets the cache, in this order.
#[derive(Default)]
pub struct HeadOps {
    /// Over as many elements as it has weights.
    pub norm: Option<Norm>,
    pub rotation: Option<Rotation>,
    /// From [`super::Op::QueryGains`].
    pub gains: Option<ValueId>,
}

impl HeadOps {
    pub(super) fn operands(&self) -> impl Iterator<Item = ValueId> {
        self.rotation.map(|rotation| rotation.table).into_iter().chain(self.gains)
    }
}

/// Writes each token's keys or values to its cell.
pub struct StoreKv {
    pub slot: KvSlot,
    pub side: Side,
    pub from: ValueId,
    pub heads: HeadOps,
}

/// What the product of a query and a key is multiplied by.
#[derive(Clone, Copy, Debug)]
pub enum Scale {
    Fixed(f32),
    /// The context's [`Rope::mla_gain`], divided by this.
    MlaGainOver(f32),
}

impl Scale {
    pub fn in_context(self, rope: &Rope) -> f32 {
        match self {
            Self::Fixed(scale) => scale,
            Self::MlaGainOver(divisor) => rope.mla_gain / divisor,
        }
    }
}

/// GQA: the query heads share the cache's KV heads equally.
pub struct Attend {
    pub slot: KvSlot,
    /// Whether the memory's mask narrows what each token sees.
    pub masked: bool,
    pub queries: ValueId,
    pub heads: HeadOps,
    /// Whether each query head is followed by as many values again, whose sigmoid gates its output.
    pub gated: bool,
    pub scale: Scale,
    /// The limit that scores approach smoothly.
    pub score_cap: Option<f32>,
    /// For each head, the score of attending to nothing.
    pub sinks: Option<Vec<f32>>,
    pub to: ValueId,
}
