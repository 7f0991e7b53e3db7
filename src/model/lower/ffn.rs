//! FFNs and experts.

use super::Lowering;
use crate::model::blocks::{Ffn, Moe, PerLayerInput, SharedExpert};
use crate::program::{Activation, Elementwise, Experts, Linear, Op, ValueId};

/// Tokens that go through an FFN together, which bounds the widest value.
const SLAB_TOKENS: usize = 256;

impl Lowering {
    /// `weight` gives a number for each row, whose sigmoid scales that row's output.
    pub(super) fn ffn(
        &mut self,
        Ffn { gate, up, down, activation }: Ffn,
        weight: Option<Linear>,
        input: ValueId,
        out: ValueId,
    ) {
        let ops = self.builder.body(|builder| {
            let inner = builder.define(up.outputs, |to| Op::FfnUp { input, gate, up, activation, to });
            if let Some(weight) = weight {
                let weights = builder.product(input, weight);
                builder.apply(Elementwise::Weigh(weights), inner);
            }
            builder.add_product(inner, down, out);
        });
        self.builder.push(Op::Slabs { rows: SLAB_TOKENS, ops });
    }

    pub(super) fn moe(&mut self, block: Moe, stream: ValueId, input: ValueId, out: ValueId) {
        let Moe { router, router_norm, rule, experts: Ffn { gate, up, down, activation }, latent, shared } =
            block;
        let routed = router_norm.map_or(input, |norm| self.builder.normalized(norm, stream));
        let scores = self.builder.product(routed, router);
        if let Some(SharedExpert { ffn, weight }) = shared {
            self.ffn(ffn, weight, input, out);
        }
        let experts = |input, to| {
            Op::Experts(Box::new(Experts { input, scores, rule, gate, up, down, activation, to }))
        };
        let Some([narrow, widen]) = latent else { return self.builder.push(experts(input, out)) };
        let (input, mixed) = (self.builder.product(input, narrow), self.builder.zeros(widen.inputs));
        self.builder.push(experts(input, mixed));
        self.builder.add_product(mixed, widen, out);
    }

    pub(super) fn per_layer_input(
        &mut self,
        PerLayerInput { gate, output }: PerLayerInput,
        input: ValueId,
        out: ValueId,
    ) {
        let all = self.per_layer_embeddings.expect("a family with this block has per-layer embeddings");
        let own = self.builder.columns(all, self.layer * gate.outputs..(self.layer + 1) * gate.outputs);
        let gates = self.builder.product(input, gate);
        self.builder.apply(Elementwise::Gate(Activation::Gelu, gates), own);
        self.builder.add_product(own, output, out);
    }
}
