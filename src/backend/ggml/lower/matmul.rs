//! Products with a model's matrices, wherever those lie, and routing among experts.

use super::Lowering;
use crate::adapter::Factor;
use crate::backend::ggml::constants::{Constant, ConstantId};
use crate::backend::ggml::host::HostTask;
use crate::backend::ggml::sys::{Precision, Shard, Tensor};
use crate::error::Result;
use crate::program::{ExpertGroups, Experts, Gating, Linear, Op, RoutingRule, ValueId, Write};
use crate::quant::TensorType::{self, F32};

impl Lowering<'_, '_> {
    /// The bare product, on the GPU that has the matrix or on the host. `ids` names each row's experts.
    fn product(&mut self, op: &Op, linear: &Linear, rows: Tensor, ids: Option<Tensor>) -> Tensor {
        let (nodes, id, placing) = (self.nodes(), linear.weights, &self.target.placing);
        let matrices = &placing.weights.matrices[id.0];
        let Some(gpu) = placing.of_product(op, linear, self.rows()) else {
            let [count, tokens] = ids.map_or([rows.dims()[1], 1], |ids| [ids.dims()[0], ids.dims()[1]]);
            let sources = Vec::from_iter([rows].into_iter().chain(ids));
            return self.host_task(HostTask::Multiply(id), &sources, F32, [linear.outputs, count, tokens]);
        };
        let weights = match matrices.held {
            Some((_, tensor)) => tensor,
            None => {
                // As late as can be, so that few matrices are on their way at once.
                self.run(rows);
                self.host_task(HostTask::Unpack(id), &[], matrices.ty, matrices.dims)
            }
        };
        let own = nodes.gpu.replace(gpu);
        let product =
            ids.map_or_else(|| nodes.mul_mat(weights, rows), |ids| nodes.mul_mat_id(weights, rows, ids));
        nodes.gpu.set(own);
        if linear.wide_sums || matrices.ty == TensorType::NVFP4 {
            nodes.summed_in(product, Precision::BF16);
        }
        if matrices.needs_8_bits { nodes.with_inputs_in(product, Precision::Q8) } else { product }
    }

    fn observe(&mut self, linear: &Linear, rows: Tensor, ids: Option<Tensor>, heads: Option<usize>) {
        if self.shape.is_observed && linear.first_row == 0 {
            let n_expert = self.target.placing.weights.matrices[linear.weights.0].dims[2];
            let task =
                HostTask::Observe { tensor: linear.tensor.clone(), width: linear.inputs, heads, n_expert };
            self.on_host(task, &Vec::from_iter([rows].into_iter().chain(ids)));
        }
    }

    /// If GPUs share out the matrix along `axis`, how they do a tensor that has the same length along `own`.
    fn shard(&self, linear: &Linear, axis: usize, own: usize) -> Option<Shard> {
        let shard = self.target.placing.weights.matrices[linear.weights.0].shard;
        shard.filter(|shard| shard.axis == axis).map(|shard| Shard { axis: own, ..shard })
    }

    fn bias(&mut self, linear: &Linear, dims: [usize; 3]) -> Result<Option<Tensor>> {
        linear.bias.as_ref().map(|bias| self.floats(bias, dims, self.shard(linear, 1, 0))).transpose()
    }

    /// With its scale, its bias and the ubatch's LoRA adapters.
    pub(super) fn linear(&mut self, op: &Op, linear: &Linear, rows: Tensor) -> Result<Tensor> {
        self.observe(linear, rows, None, None);
        let (nodes, scale) =
            (self.nodes(), linear.factor * linear.scales.as_ref().map_or(1.0, |scales| scales[0]));
        let product = nodes.scale(self.product(op, linear, rows, None), scale);
        let mut sum =
            self.bias(linear, [linear.outputs, 1, 1])?.map_or(product, |bias| nodes.add(product, bias));
        for update in self.target.adapters.updates(&linear.tensor) {
            let a = self.factor(update.a, 0..update.a.tensor.dims[1], self.shard(linear, 0, 0))?;
            let b = self.factor(
                update.b,
                linear.first_row..linear.first_row + linear.outputs,
                self.shard(linear, 1, 1),
            )?;
            sum = nodes.add(
                sum,
                nodes.scale(nodes.mul_mat(b, nodes.mul_mat(a, rows)), update.scale * linear.factor),
            );
        }
        Ok(sum)
    }

    fn factor(
        &mut self,
        Factor { tensor, bytes }: &Factor,
        rows: std::ops::Range<usize>,
        shard: Option<Shard>,
    ) -> Result<Tensor> {
        let (ty, cols) = (tensor.ty, tensor.dims[0]);
        let bytes = &bytes[rows.start * ty.row_bytes(cols)..rows.end * ty.row_bytes(cols)];
        self.constant(Constant {
            id: ConstantId::At(bytes.as_ptr().addr()),
            ty,
            dims: [cols, rows.len(), 1],
            shard,
            bytes,
        })
    }

    pub(super) fn matmul_heads(
        &mut self,
        op: &Op,
        input: ValueId,
        stack: &Linear,
        n_head: usize,
        to: ValueId,
    ) -> Result<()> {
        let nodes = self.nodes();
        let heads = nodes.reshape(self.read(input), [self.width(input) / n_head, n_head, self.rows()]);
        let heads = nodes.slice(heads, 0, 0..stack.inputs);
        self.observe(stack, heads, None, Some(n_head));
        let mut product = nodes.scale(self.product(op, stack, nodes.swap(heads, 1, 2), None), stack.factor);
        if let Some(scales) = &stack.scales {
            product = nodes.mul(product, self.floats(scales, [1, 1, n_head], None)?);
        }
        let sum =
            self.bias(stack, [stack.outputs, 1, n_head])?.map_or(product, |bias| nodes.add(product, bias));
        self.store(to, nodes.swap(sum, 1, 2));
        Ok(())
    }

    pub(super) fn experts(&mut self, op: &Op, experts: &Experts) -> Result<()> {
        let (nodes, tokens, scores) = (self.nodes(), self.rows(), self.read(experts.scores));
        let (ids, weights) = self.route(&experts.rule, scores)?;
        let rows = nodes.reshape(self.read(experts.input), [experts.up.inputs, 1, tokens]);
        let gates = experts.gate.as_ref().map(|gate| self.chosen(op, gate, rows, ids)).transpose()?;
        let ups = self.chosen(op, &experts.up, rows, ids)?;
        let inner = self.activate(experts.activation, gates, ups);
        let outputs = nodes.mul(self.chosen(op, &experts.down, inner, ids)?, weights);

        let ([width, n_used, ..], [_, expert, token, whole]) = (outputs.dims(), outputs.strides());
        let each = (0..n_used).map(|index| {
            self.run(nodes.view(outputs, [width, tokens, 1, 1], [token, whole, whole], index * expert))
        });
        let sum = Vec::from_iter(each).into_iter().reduce(|sum, next| nodes.add(sum, next));
        self.put(experts.to, sum.expect("a token uses an expert"), Write::Add);
        Ok(())
    }

    /// `[output, choice, token]`, with each expert's scale and bias.
    fn chosen(&mut self, op: &Op, stack: &Linear, rows: Tensor, ids: Tensor) -> Result<Tensor> {
        self.observe(stack, rows, Some(ids), None);
        let (nodes, n_expert) = (self.nodes(), self.target.placing.weights.matrices[stack.weights.0].dims[2]);
        let mut product = nodes.scale(self.product(op, stack, rows, Some(ids)), stack.factor);
        if let Some(scales) = &stack.scales {
            let scales =
                nodes.repeat(self.floats(scales, [1, n_expert, 1], None)?, [1, n_expert, self.rows()]);
            product = nodes.mul(product, nodes.get_rows(scales, ids));
        }
        Ok(self
            .bias(stack, [stack.outputs, n_expert, 1])?
            .map_or(product, |bias| nodes.add_id(product, bias, ids)))
    }

    /// Gives `[choice, token]` of experts, and `[1, choice, token]` of their weights.
    fn route(&mut self, rule: &RoutingRule, scores: Tensor) -> Result<(Tensor, Tensor)> {
        let (nodes, tokens, &RoutingRule { n_expert, n_used, .. }) = (self.nodes(), self.rows(), rule);
        let all = if rule.gating == Gating::Softmax { nodes.soft_max(scores) } else { nodes.sigmoid(scores) };
        let mut merits = rule
            .bias
            .as_ref()
            .map(|bias| self.vector(bias))
            .transpose()?
            .map_or(all, |bias| nodes.add(all, bias));
        if let Some(ExpertGroups { count, used }) = rule.groups {
            let size = n_expert / count;
            let groups = nodes.reshape(merits, [size, count, tokens]);
            let best = nodes
                .get_rows(nodes.reshape(groups, [1, size, count, tokens]), nodes.top_k(groups, size.min(2)));
            let sums = nodes.sum_rows(nodes.reshape(best, [size.min(2), count, tokens]));
            let open = nodes.top_k(nodes.reshape(sums, [count, tokens]), used);
            let within =
                nodes.set_rows(nodes.fill(groups, f32::NEG_INFINITY), nodes.get_rows(groups, open), open);
            merits = nodes.reshape(within, [n_expert, tokens]);
        }
        let ids = nodes.top_k(merits, n_used);
        let mut weights = nodes.get_rows(nodes.reshape(all, [1, n_expert, tokens]), ids);
        if rule.normalized {
            let rows = nodes.reshape(weights, [n_used, tokens]);
            let totals = nodes.clamp(nodes.sum_rows(rows), RoutingRule::LEAST_TOTAL, f32::INFINITY);
            weights = nodes.reshape(nodes.div(rows, totals), [1, n_used, tokens]);
        }
        Ok((ids, self.run(nodes.scale(weights, rule.scale))))
    }
}
