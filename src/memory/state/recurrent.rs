//! The latest recurrent state of each sequence in a saved state.

use std::io::{Read, Seek};
use std::ops::Range;
use std::sync::Arc;

use super::fields::{Field, expect_fields};
use super::{Reader, Writer};
use crate::error::Result;
use crate::memory::recurrent::{RecurrentState, StatePart, StateShape};
use crate::memory::{MAX_SEQUENCES, SequenceSet};
use crate::os::grow::Grow;
use crate::quant::TensorType;

pub struct SavedState {
    /// Of the last token that it has seen.
    pub position: i32,
    /// None in the state of one sequence.
    pub owners: SequenceSet,
    pub state: Arc<RecurrentState>,
}

pub fn write(out: &mut Writer, states: &[SavedState], shape: &StateShape) -> Result<()> {
    out.count(states.len())?;
    for saved in states {
        out.i32(saved.position)?;
        out.count(saved.owners.len())?;
        out.ids(saved.owners)?;
    }
    out.fields(&header(shape))?;
    for row in rows(shape) {
        out.fields(&row_fields(&row))?;
        states.iter().try_for_each(|saved| write_row(out, &saved.state, row.clone()))?;
    }
    Ok(())
}

pub fn write_row(out: &mut Writer, state: &RecurrentState, row: Range<usize>) -> Result<()> {
    out.bulk(row.len(), |sink| {
        let mut bytes = Vec::new();
        bytes.try_resize(row.len(), 0, "a layer of saved state")?;
        state.read(row.start, &mut bytes);
        Ok(sink.write_all(&bytes)?)
    })
}

pub fn parse(reader: &mut Reader<impl Read + Seek>, shape: &StateShape) -> Result<Vec<SavedState>> {
    let count = reader.u32()? as usize;
    ensure!(count <= MAX_SEQUENCES, "the state is damaged: it claims {count} recurrent states");
    let (mut heads, mut seen) = (Vec::new(), SequenceSet::default());
    for _ in 0..count {
        let (position, owners) = (reader.position()?, reader.u32()?);
        let owners = reader.ids(owners)?;
        ensure!(
            seen.intersection(owners).is_empty(),
            "the state is damaged: a sequence has two recurrent states"
        );
        seen = seen.union(owners);
        heads.push((position, owners));
    }
    expect_fields(reader, &header(shape), "the recurrent")?;

    // All is known to be there before anything is allocated.
    let mut offsets = Vec::new();
    for row in rows(shape) {
        expect_fields(reader, &row_fields(&row), "a recurrent layer's")?;
        offsets.push(reader.offset());
        reader.skip((count as u64).saturating_mul(row.len() as u64))?;
    }
    let (end, mut states) = (reader.offset(), Vec::new());
    for (index, (position, owners)) in heads.into_iter().enumerate() {
        let mut state = RecurrentState::zeroed(shape)?;
        for (row, offset) in rows(shape).zip(&offsets) {
            reader.seek(offset + (index * row.len()) as u64)?;
            reader.read(&mut state.bytes_mut()[row])?;
        }
        states.push(SavedState { position, owners, state: Arc::new(state) });
    }
    reader.seek(end).map(|()| states)
}

/// The bytes of a state in the order in which they are saved.
pub fn rows(shape: &StateShape) -> impl Iterator<Item = Range<usize>> {
    shape.rows(StatePart::Conv).chain(shape.rows(StatePart::Scan))
}

fn header(shape: &StateShape) -> [Field; 2] {
    [Field::new("transposition", 0), Field::new("layer count", shape.layer_count())]
}

fn row_fields(row: &Range<usize>) -> [Field; 2] {
    [Field::of_type(TensorType::F32), Field::row_size(row.len())]
}
