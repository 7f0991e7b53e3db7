//! Restores the memory, or one sequence of it, in two steps: all of a state is checked before anything is replaced.

use std::io::{Read, Seek};
use std::ops::Range;

use super::{Field, Reader, Section, cache_fields};
use crate::error::{Result, Within};
use crate::memory::{
    ALL_POSITIONS, CacheShape, Cell, Cells, KvStore, MAX_SEQUENCES, Memory, SequenceSet, Side, sequence_index,
};

/// A state that has been checked against a cache's shape. Its keys and values are still in the source.
#[derive(Default)]
pub struct Image {
    /// Of all streams. How the source divided its cache does not matter, as long as the cells fit.
    cells: Vec<Cell>,
    /// Each with its offset in the source and its part of `cells`.
    sections: Vec<(Section, u64, Range<usize>)>,
}

impl Image {
    /// Leaves the reader at the end of the state.
    pub fn parse(reader: &mut Reader<impl Read + Seek>, shape: &CacheShape) -> Result<Self> {
        let streams = reader.u32()? as usize;
        ensure!((1..=MAX_SEQUENCES).contains(&streams), "the state is damaged: it claims {streams} streams");
        let mut image = Self::default();
        (0..streams).try_for_each(|_| image.parse_stream(reader, shape))?;
        Ok(image)
    }

    fn parse_stream(&mut self, reader: &mut Reader<impl Read + Seek>, shape: &CacheShape) -> Result<()> {
        let count = reader.u32()? as usize;
        if count == 0 {
            return Ok(());
        }
        let cells = self.cells.len()..self.cells.len() + count;
        for _ in 0..count {
            let cell = parse_cell(reader)?;
            self.cells.try_reserve(1).map_err(|_| invalid!("the state has too many cells ({count})"))?;
            self.cells.push(cell);
        }
        let transposed = reader.u32()?;
        ensure!(transposed <= 1, "the state is damaged: {transposed} is no layout of values");
        expect_fields(reader, &cache_fields(shape), "the")?;
        for section in Section::all(shape, transposed == 1) {
            let side = if section.side == Side::Key { "the keys'" } else { "the values'" };
            expect_fields(reader, &section.fields(), side)?;
            ensure!(
                !section.transposed || section.ty.block_len() == 1,
                "{} cannot be transposed",
                section.ty
            );
            self.sections.push((section, reader.offset(), cells.clone()));
            reader.skip(count as u64 * section.row_bytes as u64)?;
        }
        Ok(())
    }

    /// Replaces one sequence, or all. Only a source that fails to be read again leaves that changed, and then empty.
    pub fn restore(
        mut self,
        memory: &Memory,
        sequence: Option<i32>,
        reader: &mut Reader<impl Read + Seek>,
    ) -> Result<()> {
        let mut store = memory.claim()?;
        let mut cells = memory.cells();
        match sequence {
            Some(sequence) => self.make_way_for_one(&mut cells, memory.index(sequence)?)?,
            None => self.make_way_for_all(&mut cells)?,
        }

        let mut order: Vec<usize> =
            (0..self.cells.len()).filter(|&index| !self.cells[index].owners.is_empty()).collect();
        order.sort_by_key(|&index| self.cells[index].position);
        let placed: Vec<u32> = order.iter().map(|&index| cells.append(self.cells[index])).collect();
        let mut targets = vec![None; self.cells.len()];
        order.iter().zip(&placed).for_each(|(&index, &cell)| targets[index] = Some(cell));

        let load = |(section, offset, part): &(Section, u64, Range<usize>)| {
            reader.seek(*offset)?;
            read_section(reader, section, &targets[part.clone()], &mut store)
        };
        self.sections.iter().try_for_each(load).inspect_err(|_| cells.retract(&placed))
    }

    fn make_way_for_one(&mut self, cells: &mut Cells, sequence: usize) -> Result<()> {
        let saved = self.cells.iter().fold(SequenceSet::default(), |all, cell| all.union(cell.owners));
        ensure!(saved.len() <= 1, "the state holds {} sequences, not one", saved.len());
        ensure!(self.cells.iter().all(|cell| cell.owners == saved), "the state has tokens in no sequence");

        let separate = cells.capacity().is_separate();
        let freed =
            cells.sequence(sequence).iter().filter(|&&cell| separate || cells.get(cell).owners.len() == 1);
        check_fit(self.cells.len(), cells.room(sequence) + freed.count())?;
        self.cells.iter_mut().for_each(|cell| cell.owners = SequenceSet::of(sequence));
        cells.remove(sequence, ALL_POSITIONS);
        Ok(())
    }

    fn make_way_for_all(&self, cells: &mut Cells) -> Result<()> {
        let capacity = cells.capacity();
        let mut lengths = vec![0; capacity.sequences];
        for owner in self.cells.iter().flat_map(|cell| cell.owners.iter()) {
            lengths[sequence_index(owner as i32, capacity.sequences).within(|| "in the state")?] += 1;
        }
        lengths.into_iter().try_for_each(|len| check_fit(len, capacity.cells_per_sequence()))?;
        check_fit(self.cells.len(), capacity.cells)?;
        cells.clear();
        Ok(())
    }
}

fn check_fit(tokens: usize, room: usize) -> Result<()> {
    ensure!(tokens <= room, "the state needs {tokens} cells, but the cache has room for {room}");
    Ok(())
}

fn parse_cell(reader: &mut Reader<impl Read + Seek>) -> Result<Cell> {
    let (position, count) = (reader.i32()?, reader.u32()? as usize);
    ensure!(ALL_POSITIONS.contains(&position), "the state is damaged: it has a token at position {position}");
    ensure!(count <= MAX_SEQUENCES, "the state is damaged: it has a token in {count} sequences");
    let owner = |_| sequence_index(reader.i32()?, MAX_SEQUENCES).within(|| "the state is damaged");
    Ok(Cell { position, owners: (0..count).map(owner).collect::<Result<_>>()? })
}

fn expect_fields(reader: &mut Reader<impl Read + Seek>, fields: &[Field], whose: &str) -> Result<()> {
    for field in fields {
        let found = reader.integer(field.bytes)?;
        ensure!(
            found == field.value,
            "the state is from another kind of cache: {whose} {} is {} there and {} here",
            field.name,
            field.describe(found),
            field.describe(field.value)
        );
    }
    Ok(())
}

/// A saved cell with no target belongs to no sequence and is passed over.
fn read_section(
    reader: &mut Reader<impl Read + Seek>,
    section: &Section,
    targets: &[Option<u32>],
    store: &mut KvStore,
) -> Result<()> {
    let (mut row, mut whole) = section.buffers(targets.len())?;
    reader.read(&mut whole)?;
    for (index, &target) in targets.iter().enumerate() {
        if section.transposed {
            let elements = row.chunks_exact_mut(section.ty.block_bytes());
            for (place, element) in section.elements(index, targets.len()).zip(elements) {
                element.copy_from_slice(&whole[place]);
            }
        } else {
            reader.read(&mut row)?;
        }
        if let Some(cell) = target {
            store.write_row(section.layer, section.side, cell, &row);
        }
    }
    Ok(())
}
