//! The operations. Each is as coarse as the fusions that make a back end fast.

use super::{
    Activation, Attend, DeltaScan, FilterId, KvSlot, Linear, Norm, Rotation, RoutingRule, SsmScan, StoreKv,
    Temperature, ValueId, WeightId,
};

pub enum Op {
    /// A layer begins, and the ubatch may be aborted.
    Layer(usize),
    /// Runs `ops` on so many rows at a time, which bounds the values that live only within.
    Slabs {
        rows: usize,
        ops: Vec<Op>,
    },
    /// Runs `ops` if the ubatch asks for this output.
    When {
        wanted: Output,
        ops: Vec<Op>,
    },
    /// Drops the tokens without an output from these values, and from all later ones. If none is left, it ends.
    SelectRows(Vec<ValueId>),

    /// The ubatch's embeddings, as they are.
    Input(ValueId),
    Embed(Embed),
    /// Adds each token's row of a table. An embedding counts as token 0.
    AddRows {
        table: Linear,
        to: ValueId,
    },
    /// The cosines and sines of each token's position, by one of the context's [`super::Rope::tables`].
    RopeTable {
        table: usize,
        to: ValueId,
    },
    /// The same for keys that move: a token's position is its distance.
    ShiftTable {
        table: usize,
        to: ValueId,
    },
    /// A factor for each token's queries.
    QueryGains {
        temperature: Temperature,
        to: ValueId,
    },

    /// Takes the same columns of each of `from`'s parts to `to`'s. A part is a row, or a head.
    Copy {
        from: Columns,
        to: Columns,
        parts: usize,
        len: usize,
    },
    /// Over each run of as many values as the norm has weights. `from` may be `to`, unless it adds.
    Norm {
        norm: Norm,
        from: ValueId,
        to: ValueId,
        write: Write,
    },
    Elementwise(Elementwise, ValueId),

    /// Several matrices over one input, each with the ubatch's LoRA adapters.
    MatMul {
        input: ValueId,
        products: Vec<(Linear, ValueId)>,
        write: Write,
    },
    /// The first half of an FFN: `f(gate(x)) * up(x)`, or `f(up(x))`.
    FfnUp {
        input: ValueId,
        gate: Option<Linear>,
        up: Linear,
        activation: Activation,
        to: ValueId,
    },
    /// Multiplies the start of each head by that head's matrix, into the start of that head of `to`.
    MatMulHeads {
        input: ValueId,
        stack: Linear,
        n_head: usize,
        to: ValueId,
    },
    Experts(Box<Experts>),

    StoreKv(StoreKv),
    Attend(Attend),
    /// Rotates the keys in the ubatch's cells further.
    ShiftKeys {
        slot: KvSlot,
        rotation: Rotation,
    },
    /// Filters `rows` along each sequence, whose latest inputs are part of the layer's recurrent state.
    Conv {
        layer: usize,
        filter: FilterId,
        rows: ValueId,
    },
    DeltaScan(Box<DeltaScan>),
    SsmScan(SsmScan),

    /// The ubatch's logits. A matrix that is smaller than the vocabulary has the rows of its last tokens.
    Logits {
        input: ValueId,
        output: Linear,
        cap: Option<f32>,
        n_vocab: usize,
    },
    /// Hands a value to the caller.
    Tap {
        from: ValueId,
        to: Output,
    },
}

/// What a ubatch can ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    Logits,
    Embeddings,
    /// What is to be pooled, in a model whose embeddings have another width.
    States,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    Store,
    Add,
}

/// The columns of each part of a value, from `first` on.
#[derive(Clone, Copy, Debug)]
pub struct Columns {
    pub value: ValueId,
    pub first: usize,
}

/// What becomes of each row `x` of a value.
pub enum Elementwise {
    Zero,
    Scale(f32),
    AddVector(Vec<f32>),
    MulVector(Vec<f32>),
    Add(ValueId),
    /// `f(x)`.
    Activate(Activation),
    /// `f(gate) * x`.
    Gate(Activation, ValueId),
    /// Times the sigmoid of a value that is one number wide.
    Weigh(ValueId),
    /// To a length of one.
    L2Normalize,
    Softmax,
    /// Adds this layer's direction of the ubatch's control vector, if there is one.
    AddControl(usize),
    /// Deepstack: an embedding that is given as input is several rows long, and this one is added.
    AddDeepstack(usize),
}

impl Elementwise {
    /// What PyTorch's [`Self::L2Normalize`] divides a row of zeros by.
    pub const LEAST_LENGTH: f32 = 1e-12;
}

/// The sum of each token's rows in some tables.
pub struct Embed {
    pub tokens: Linear,
    /// For the embeddings that a caller gives in place of tokens.
    pub given_scale: f32,
    /// For the first text, and for the second of a pair that is ranked.
    pub token_types: Vec<Vec<f32>>,
    /// A learned row for each position.
    pub positions: Option<WeightId>,
    pub to: ValueId,
}

/// Routes each token by its scores, which are used up, and adds its experts' outputs to `to`.
pub struct Experts {
    pub input: ValueId,
    pub scores: ValueId,
    pub rule: RoutingRule,
    pub gate: Option<Linear>,
    pub up: Linear,
    pub down: Linear,
    pub activation: Activation,
    pub to: ValueId,
}

impl Op {
    /// The operations within this one.
    pub fn body(&self) -> &[Op] {
        match self {
            Self::Slabs { ops, .. } | Self::When { ops, .. } => ops,
            _ => &[],
        }
    }

    pub fn visit<'a>(&'a self, visit: &mut impl FnMut(&'a Op)) {
        visit(self);
        self.body().iter().for_each(|op| op.visit(visit));
    }

    pub(super) fn writes_memory(&self) -> bool {
        matches!(self, Self::StoreKv(_) | Self::Conv { .. } | Self::DeltaScan(_) | Self::SsmScan(_))
            || self.body().iter().any(Self::writes_memory)
    }

    /// The matrices that it multiplies by, apart from those of its body.
    pub fn linears(&self) -> impl Iterator<Item = &Linear> {
        let (own, products) = match self {
            Self::MatMul { products, .. } => ([None; 3], &products[..]),
            Self::FfnUp { gate, up, .. } => ([gate.as_ref(), Some(up), None], &[][..]),
            Self::Experts(op) => ([op.gate.as_ref(), Some(&op.up), Some(&op.down)], &[][..]),
            Self::MatMulHeads { stack: only, .. } | Self::Logits { output: only, .. } => {
                ([Some(only), None, None], &[][..])
            }
            _ => ([None; 3], &[][..]),
        };
        own.into_iter().flatten().chain(products.iter().map(|(linear, _)| linear))
    }

    /// All that it reads or writes, apart from what its body does.
    pub fn operands(&self) -> Vec<ValueId> {
        use Elementwise::{Add, Gate, Weigh};
        match *self {
            Self::Layer(_) | Self::Slabs { .. } | Self::When { .. } => vec![],
            Self::SelectRows(ref values) => values.clone(),
            Self::Elementwise(Add(from) | Gate(_, from) | Weigh(from), to)
            | Self::Copy { from: Columns { value: from, .. }, to: Columns { value: to, .. }, .. }
            | Self::Norm { from, to, .. }
            | Self::FfnUp { input: from, to, .. }
            | Self::MatMulHeads { input: from, to, .. } => vec![from, to],
            Self::Input(only)
            | Self::Embed(Embed { to: only, .. })
            | Self::AddRows { to: only, .. }
            | Self::RopeTable { to: only, .. }
            | Self::ShiftTable { to: only, .. }
            | Self::QueryGains { to: only, .. }
            | Self::Elementwise(_, only)
            | Self::ShiftKeys { rotation: Rotation { table: only, .. }, .. }
            | Self::Conv { rows: only, .. }
            | Self::Logits { input: only, .. }
            | Self::Tap { from: only, .. } => vec![only],
            Self::MatMul { input, ref products, .. } => {
                [input].into_iter().chain(products.iter().map(|product| product.1)).collect()
            }
            Self::Experts(ref op) => vec![op.input, op.scores, op.to],
            Self::StoreKv(ref op) => op.heads.operands().chain([op.from]).collect(),
            Self::Attend(ref op) => op.heads.operands().chain([op.queries, op.to]).collect(),
            Self::DeltaScan(ref op) => vec![op.qkv, op.gates, op.decays, op.rates, op.to],
            Self::SsmScan(ref op) => vec![op.xbc, op.time_steps, op.gates, op.to],
        }
    }
}
