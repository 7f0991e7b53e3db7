//! The host's part of a graph, which ggml calls back for.

use std::ops::Range;

use zerocopy::IntoBytes;

use super::blocks::reach;
use super::inputs::{slices, typed, typed_mut};
use super::shape::{GraphShape, Sight};
use super::steps::Step;
use crate::backend::cpu::Interpreter;
use crate::backend::{Observed, Stack};
use crate::error::Result;
use crate::memory::Side;
use crate::program::{Activation, ValueId, WeightId};

pub enum HostTask {
    /// From the source to the interpreter's value.
    Import(ValueId),
    /// From the interpreter's value to the result.
    Export(ValueId),
    /// Narrows the interpreter's values to the outputs.
    Select(Vec<ValueId>),
    Steps(Range<usize>),
    /// The bare product with the source, whose experts the second source names if it has any.
    Multiply(WeightId),
    /// The matrices themselves.
    Unpack(WeightId),
    Activate {
        activation: Activation,
        width: usize,
    },
    /// The rows of a layer's cache that the block with this index sees.
    Gather {
        sight: Sight,
        block: usize,
        layer: usize,
        side: Side,
    },
    /// Shows the source to the observer. For experts, the second names them.
    Observe {
        tensor: String,
        width: usize,
        heads: Option<usize>,
        n_expert: usize,
    },
}

impl HostTask {
    pub fn run(
        &self,
        host: &mut Interpreter,
        steps: &[Step],
        shape: &GraphShape,
        [rows, ids]: [&[u8]; 2],
        out: &mut [u8],
    ) -> Result<()> {
        let ids = (!ids.is_empty()).then(|| typed::<u32>(ids));
        match *self {
            Self::Import(value) => host.values.write(value)?.as_mut_bytes().copy_from_slice(rows),
            Self::Export(value) => out.copy_from_slice(host.values.read(value).as_bytes()),
            Self::Select(ref values) => host.values.select(values, host.ubatch.outputs.tokens),
            Self::Steps(ref range) => {
                steps[range.clone()].iter().try_for_each(|step| host.execute(step.op))?
            }
            Self::Multiply(id) => host.multiply(id, typed(rows), ids, typed_mut(out))?,
            Self::Unpack(id) => host.unpack(id, out),
            Self::Activate { activation, width } => {
                out.copy_from_slice(rows);
                host.activate(activation, typed_mut(out), width);
            }
            Self::Gather { sight, block, layer, side } => {
                let ((spans, _), block) = (sight.of(&mut host.ubatch)?, &shape.blocks(sight)[block]);
                let (view, len) = (host.ubatch.memory.cache(sight.cache)?, out.len() / block.slices);
                for (spans, out) in slices(block, &spans).zip(out.chunks_exact_mut(len)) {
                    let cells = &view.visible.cells[reach(spans)];
                    let (seen, padding) = out.split_at_mut(len / block.len * cells.len());
                    view.store.read_rows(layer, side, cells, seen);
                    padding.fill(0);
                }
            }
            Self::Observe { ref tensor, width, heads, n_expert } => {
                let rows = typed::<f32>(rows);
                let experts =
                    ids.map(|ids| Stack::Experts { ids, n_used: ids.len() * width / rows.len(), n_expert });
                let stack = experts.or(heads.map(Stack::Heads)).unwrap_or(Stack::Single);
                host.ubatch
                    .observer
                    .iter_mut()
                    .for_each(|observer| observer(Observed { tensor, rows, width, stride: width, stack }));
            }
        }
        Ok(())
    }
}
