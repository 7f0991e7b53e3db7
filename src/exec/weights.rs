//! Where a model's matrices live: packed in our own memory or left in the file, but never both.

use std::ops::Range;
use std::sync::OnceLock;

use zerocopy::IntoBytes;

use super::team::{Team, Worker};
use crate::error::{Error, ErrorKind, Result};
use crate::kernels::{LANES, Matrix, panel_bytes, stripe_panels};
use crate::os::{memory, pages::Pages};
use crate::source::{Source, TensorBytes, TensorInfo};

/// Stripes that one thread fills in a row, so that threads seldom fault in the same huge page.
const TASK_STRIPES: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WeightId(usize);

#[derive(Clone, Copy)]
pub struct Placement {
    pub repack: bool,
    pub lock: bool,
}

/// Some rows of a tensor, as `count` matrices of equal size.
struct Entry {
    tensor: TensorInfo,
    rows: Range<usize>,
    count: usize,
    /// A table that only has rows looked up gains nothing from packing, and most of it is never read.
    multiplied: bool,
}

impl Entry {
    fn matrix<'a>(&self, bytes: &'a [u8], packed: bool) -> Matrix<'a> {
        Matrix {
            ty: self.tensor.ty,
            rows: self.rows.len() / self.count,
            cols: self.tensor.dims[0],
            bytes,
            packed,
        }
    }

    fn row_bytes(&self) -> usize {
        self.tensor.ty.row_bytes(self.tensor.dims[0])
    }

    fn packed_matrix_bytes(&self) -> usize {
        self.matrix(&[], true).panels() * panel_bytes(self.tensor.ty, self.tensor.dims[0])
    }

    /// Starts the next entry on a cache line.
    fn packed_bytes(&self) -> usize {
        if self.multiplied { (self.count * self.packed_matrix_bytes()).next_multiple_of(64) } else { 0 }
    }

    /// Cuts the entry's place in the arena into stripes.
    fn pieces<'a>(&'a self, place: &'a mut [u8]) -> impl Iterator<Item = Piece<'a>> {
        let (rows, panel) = (self.rows.len() / self.count, panel_bytes(self.tensor.ty, self.tensor.dims[0]));
        let panels = stripe_panels(panel);
        let matrices = place.chunks_exact_mut(self.packed_matrix_bytes()).take(self.count);
        matrices.zip(self.rows.clone().step_by(rows)).flat_map(move |(place, first)| {
            let starts = (first..).step_by(panels * LANES);
            place.chunks_mut(panels * panel).zip(starts).map(move |(target, start)| Piece {
                entry: self,
                rows: start..(first + rows).min(start + panels * LANES),
                target,
            })
        })
    }
}

struct Piece<'a> {
    entry: &'a Entry,
    rows: Range<usize>,
    target: &'a mut [u8],
}

impl Piece<'_> {
    fn fill(&mut self, source: &Source, worker: &mut Worker) -> Result<()> {
        let len = self.rows.len() * self.entry.row_bytes();
        let bytes = &mut worker.scratch.resize(len.div_ceil(4))?.as_mut_bytes()[..len];
        source.read_at(&self.entry.tensor, self.rows.start * self.entry.row_bytes(), bytes)?;
        worker.kernels.pack(Matrix { rows: self.rows.len(), ..self.entry.matrix(bytes, false) }, self.target);
        Ok(())
    }
}

/// The matrices that a model will need, before any is read.
#[derive(Default)]
pub struct WeightPlan {
    entries: Vec<Entry>,
}

enum Place {
    Arena(usize),
    File(TensorBytes),
}

#[derive(Default)]
pub struct Weights {
    entries: Vec<(Entry, Place)>,
    arena: Option<Pages>,
}

impl WeightPlan {
    /// Plans `count` matrices that share these rows of a tensor equally.
    pub fn add(&mut self, tensor: &TensorInfo, rows: Range<usize>, count: usize) -> Result<WeightId> {
        Matrix::check_type(tensor.ty, &tensor.name)?;
        self.entries.push(Entry { tensor: tensor.clone(), rows, count, multiplied: false });
        Ok(WeightId(self.entries.len() - 1))
    }

    pub fn will_multiply(&mut self, id: WeightId) {
        self.entries[id.0].multiplied = true;
    }

    /// `progress` gets the share that is done, and stops the load by returning false.
    pub fn load(
        self,
        source: &Source,
        placement: Placement,
        progress: &mut dyn FnMut(f32) -> bool,
    ) -> Result<Weights> {
        let mut report = |done: usize, total: usize| match progress(done as f32 / total.max(1) as f32) {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::Cancelled, "the progress callback cancelled the load")),
        };
        let total: usize = self.entries.iter().map(Entry::packed_bytes).sum();
        // The system can drop a file's pages and read them again. Ours it cannot.
        let fits = total <= memory::available() / 5 * 4;
        if !fits {
            log_info!("libllama-rs: the weights need most of the available memory, so they are not repacked");
        }
        let arena =
            if placement.repack && fits { Some(self.pack(source, total, &mut report)?) } else { None };
        if let Some(Err(error)) = arena.as_ref().filter(|_| placement.lock).map(Pages::lock) {
            log_warn!(
                "libllama-rs: cannot lock the weights in RAM ({error}); raise the limit with 'ulimit -l'"
            );
        }

        let (mut entries, mut offset): (Vec<(Entry, Place)>, usize) = (Vec::new(), 0);
        for entry in self.entries {
            let place = if arena.is_some() && entry.multiplied {
                Place::Arena(offset)
            } else if let Some((_, Place::File(bytes))) =
                entries.last().filter(|last| last.0.tensor.name == entry.tensor.name)
            {
                Place::File(bytes.clone())
            } else {
                if arena.is_none() {
                    report(offset, total)?;
                }
                let bytes = source.bytes(&entry.tensor)?;
                if placement.lock || (entry.multiplied && fits) {
                    bytes.prefault();
                }
                Place::File(bytes)
            };
            offset += entry.packed_bytes();
            entries.push((entry, place));
        }
        report(1, 1)?;
        Ok(Weights { entries, arena })
    }

    fn pack(
        &self,
        source: &Source,
        total: usize,
        report: &mut impl FnMut(usize, usize) -> Result<()>,
    ) -> Result<Pages> {
        let mut arena = Pages::allocate(total, "the weights")?;
        let mut rest = &mut arena[..];
        let places = self
            .entries
            .iter()
            .filter_map(|entry| Some((entry, rest.split_off_mut(..entry.packed_bytes())?)));
        let mut pieces: Vec<Piece> = places.flat_map(|(entry, place)| entry.pieces(place)).collect();

        let (mut team, failure) = (Team::default(), OnceLock::new());
        team.set_threads(pieces.len().div_ceil(TASK_STRIPES));
        let count = pieces.len();
        let per_round = team.threads() * TASK_STRIPES;
        for (round, pieces) in pieces.chunks_mut(per_round).enumerate() {
            report(round * per_round, count)?;
            team.for_each(pieces.chunks_mut(TASK_STRIPES), |worker, pieces| {
                if let Err(error) = pieces.iter_mut().try_for_each(|piece| piece.fill(source, worker)) {
                    failure.get_or_init(|| error);
                }
            });
            failure.get().cloned().map_or(Ok(()), Err)?;
        }
        Ok(arena)
    }
}

impl Weights {
    /// Matrix `index` of an entry.
    pub fn matrix(&self, id: WeightId, index: usize) -> Matrix<'_> {
        match &self.entries[id.0] {
            (entry, Place::Arena(offset)) => {
                let arena = self.arena.as_deref().unwrap_or_default();
                entry.matrix(&arena[offset + index * entry.packed_matrix_bytes()..], true)
            }
            (entry, Place::File(bytes)) => {
                let first = entry.rows.start + index * (entry.rows.len() / entry.count);
                entry.matrix(&bytes[first * entry.row_bytes()..], false)
            }
        }
    }
}
