//! The blocks that keep a state of fixed size.

use super::Lowering;
use crate::model::blocks::{Conv, DeltaNet, Mamba2, ShortConv};
use crate::program::{Activation, DeltaScan, Elementwise, Op, SsmScan, ValueId};

impl Lowering {
    pub(super) fn delta_net(&mut self, block: DeltaNet, input: ValueId, out: ValueId) {
        let [qkv, gates, decays, rates] =
            self.builder.products(input, [block.input, block.gate, block.decay, block.rate]);
        self.conv(block.conv, qkv);
        let answers = self.builder.define(block.output.inputs, |to| {
            Op::DeltaScan(Box::new(DeltaScan {
                layer: self.layer,
                heads: block.heads,
                qkv,
                gates,
                decays,
                rates,
                to,
            }))
        });
        self.builder.add_product(answers, block.output, out);
    }

    pub(super) fn short_conv(&mut self, block: ShortConv, input: ValueId, out: ValueId) {
        let [rows, input_gates, output_gates] =
            self.builder.products(input, [block.input, block.input_gate, block.output_gate]);
        self.builder.apply(Elementwise::Gate(Activation::Identity, input_gates), rows);
        self.conv(block.conv, rows);
        self.builder.apply(Elementwise::Gate(Activation::Identity, output_gates), rows);
        self.builder.add_product(rows, block.output, out);
    }

    pub(super) fn mamba2(&mut self, block: Mamba2, input: ValueId, out: ValueId) {
        let [gates, xbc, time_steps] =
            self.builder.products(input, [block.gate, block.input, block.time_step]);
        self.conv(block.conv, xbc);
        block.conv_bias.into_iter().for_each(|bias| self.builder.apply(Elementwise::AddVector(bias), xbc));
        self.builder.apply(Elementwise::Activate(Activation::Silu), xbc);
        let y = self.builder.define(block.output.inputs, |to| {
            Op::SsmScan(SsmScan { layer: self.layer, heads: block.heads, xbc, time_steps, gates, to })
        });
        self.builder.normalize(Some(block.group_norm), y);
        self.builder.apply(Elementwise::MulVector(block.norm_weight), y);
        self.builder.add_product(y, block.output, out);
    }

    fn conv(&mut self, Conv { filter, .. }: Conv, rows: ValueId) {
        self.builder.push(Op::Conv { layer: self.layer, filter, rows });
    }
}
