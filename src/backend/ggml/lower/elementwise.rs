//! The operations within a row.

use super::Lowering;
use crate::backend::ggml::host::HostTask;
use crate::backend::ggml::inputs::GraphInput;
use crate::backend::ggml::sys::Tensor;
use crate::error::Result;
use crate::program::{Activation, Elementwise, Norm, Scalar, ValueId};
use crate::quant::TensorType::F32;

/// Of [`Activation::ClampedSilu`].
const STEEPNESS: f32 = 1.702;
const LIMIT: f32 = 7.0;

/// Whether a GPU computes it. The rare ones go to the host.
pub fn has_nodes(activation: Activation) -> bool {
    !matches!(activation, Activation::Scalar(function) if ![Scalar::Relu, Scalar::ReluSquared, Scalar::Tanh].contains(&function))
}

impl Lowering<'_, '_> {
    /// Over each run of as many values as the norm has weights.
    pub(super) fn norm(&mut self, norm: &Norm, rows: Tensor) -> Result<Tensor> {
        let (nodes, dims, len) = (self.nodes(), rows.dims(), norm.weight.len());
        let runs = if dims[0] == len {
            rows
        } else {
            nodes.reshape(rows, [len, dims.iter().product::<usize>() / len])
        };
        let unit =
            if norm.centred { nodes.norm(runs, norm.epsilon) } else { nodes.rms_norm(runs, norm.epsilon) };
        let weighted = nodes.mul(unit, self.vector(&norm.weight)?);
        let bias = norm.bias.as_ref().map(|bias| self.vector(bias)).transpose()?;
        Ok(nodes.reshape(bias.map_or(weighted, |bias| nodes.add(weighted, bias)), dims))
    }

    /// `f(gates) * x`, or `f(x)`.
    pub(super) fn activate(&mut self, activation: Activation, gates: Option<Tensor>, x: Tensor) -> Tensor {
        let nodes = self.nodes();
        match (activation, gates) {
            (Activation::Silu, Some(gates)) => nodes.swiglu(gates, x),
            (Activation::Gelu, Some(gates)) => nodes.geglu(gates, x),
            (Activation::GeluErf, Some(gates)) => nodes.geglu_erf(gates, x),
            (Activation::Scalar(Scalar::Relu), Some(gates)) => nodes.reglu(gates, x),
            (Activation::ClampedSilu, Some(gates)) => nodes.swiglu_oai(gates, x, STEEPNESS, LIMIT),
            (_, Some(gates)) => nodes.mul(x, self.activate(activation, None, gates)),

            (Activation::Identity, None) => x,
            (Activation::Sigmoid, None) => nodes.sigmoid(x),
            (Activation::Silu, None) => nodes.silu(x),
            (Activation::Gelu, None) => nodes.gelu(x),
            (Activation::GeluErf, None) => nodes.gelu_erf(x),
            (Activation::SoftCap(limit), None) => nodes.scale(nodes.tanh(nodes.scale(x, 1.0 / limit)), limit),
            (Activation::Scalar(Scalar::Relu), None) => nodes.relu(x),
            (Activation::Scalar(Scalar::ReluSquared), None) => nodes.sqr(nodes.relu(x)),
            (Activation::Scalar(Scalar::Tanh), None) => nodes.tanh(x),
            (Activation::ClampedSilu | Activation::Scalar(_), None) => {
                self.host_task(HostTask::Activate { activation, width: x.dims()[0] }, &[x], F32, x.dims())
            }
        }
    }

    pub(super) fn elementwise(&mut self, function: &Elementwise, value: ValueId) -> Result<()> {
        let (nodes, control) = (self.nodes(), self.target.adapters.control.as_ref());
        let result = match *function {
            Elementwise::Zero => {
                self.zero(value);
                return Ok(());
            }
            Elementwise::Scale(factor) => nodes.scale(self.read(value), factor),
            Elementwise::AddVector(ref addend) => nodes.add(self.read(value), self.vector(addend)?),
            Elementwise::MulVector(ref factors) => nodes.mul(self.read(value), self.vector(factors)?),
            Elementwise::Add(addend) => nodes.add(self.read(value), self.read(addend)),
            Elementwise::Activate(activation) => {
                let rows = self.read(value);
                self.activate(activation, None, rows)
            }
            Elementwise::Gate(activation, gates) => {
                let (gates, rows) = (self.read(gates), self.read(value));
                self.activate(activation, Some(gates), rows)
            }
            Elementwise::Weigh(weights) => nodes.mul(self.read(value), nodes.sigmoid(self.read(weights))),
            Elementwise::L2Normalize => nodes.l2_norm(self.read(value), Elementwise::LEAST_LENGTH),
            Elementwise::Softmax => nodes.soft_max(self.read(value)),
            Elementwise::AddControl(layer) => {
                let Some(direction) = control.and_then(|control| control.direction(layer)) else {
                    return Ok(());
                };
                nodes.add(self.read(value), self.vector(direction)?)
            }
            Elementwise::AddDeepstack(_) if !self.shape.has_embeddings => return Ok(()),
            Elementwise::AddDeepstack(part) => {
                let (rows, narrowed) = (self.read(value), self.values.narrowed);
                nodes.add(rows, self.input(GraphInput::Deepstack { part, narrowed }, F32, rows.dims()))
            }
        };
        self.store(value, result);
        Ok(())
    }
}
