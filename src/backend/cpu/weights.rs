//! Where a model's matrices live: packed in our own memory or left in the file, but never both.

use std::sync::OnceLock;

use super::entry::{Entry, Part, Piece};
use super::placement::{Footprint, Layout, Placement};
use super::team::Team;
use crate::error::{Error, ErrorKind, Result};
use crate::kernels::Matrix;
use crate::os::memory;
use crate::os::pages::{Pages, lock_weights};
use crate::source::{Source, TensorBytes, TensorInfo};

/// Stripes that one thread fills in a row, so that threads seldom fault in the same huge page.
const TASK_STRIPES: usize = 24;
const PURPOSE: &str = "the weights";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WeightId(usize);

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
    /// Whether the experts are too large to stay in RAM.
    streams_experts: bool,
}

impl WeightPlan {
    pub fn add(&mut self, tensor: &TensorInfo, part: Part) -> Result<WeightId> {
        Matrix::check_type(tensor.ty, &tensor.name)?;
        self.entries.push(Entry { tensor: tensor.clone(), part, multiplied: false, routed: false });
        Ok(WeightId(self.entries.len() - 1))
    }

    pub fn will_multiply(&mut self, id: WeightId) {
        self.entries[id.0].multiplied = true;
    }

    /// Marks an entry's matrices as experts, which [`Weights::read_ahead`] announces before each use.
    pub fn will_route(&mut self, id: WeightId) {
        self.entries[id.0].routed = true;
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
        let Layout { packed, footprint, dense_fit, routed_fit } = self.layout(source, placement);
        // The whole need is named before any of it is read.
        drop(memory::claim(footprint.required(placement.lock), PURPOSE)?);
        if !routed_fit {
            let kept = if dense_fit { "the experts" } else { "the weights" };
            log_info!(
                "libllama-rs: the model is larger than the available memory, so {kept} are read as needed"
            );
        } else if placement.repack && footprint.dense + footprint.routed > 0 {
            log_info!("libllama-rs: the weights need most of the available memory, so not all are repacked");
        }

        let total: usize = self.entries.iter().map(Entry::packed_bytes).sum();
        let to_pack = self.entries.iter().zip(&packed).filter_map(|(entry, &packed)| packed.then_some(entry));
        let to_pack: Vec<&Entry> = to_pack.collect();
        let arena = (!to_pack.is_empty()).then(|| pack(&to_pack, source, &mut |done| report(done, total)));
        let arena = arena.transpose()?;
        if let Some(arena) = arena.as_ref().filter(|_| placement.lock) {
            lock_weights(arena);
        }

        let mut entries: Vec<(Entry, Place)> = Vec::new();
        let (mut offset, mut done) = (0, arena.as_ref().map_or(0, |arena| arena.len()));
        // Neighbouring entries that are parts of one tensor share its bytes.
        let mut latest: Option<(String, TensorBytes)> = None;
        for (entry, packed) in self.entries.into_iter().zip(packed) {
            let place = if packed {
                offset += entry.packed_bytes();
                Place::Arena(offset - entry.packed_bytes())
            } else if let Some((_, bytes)) = latest.as_ref().filter(|(name, _)| *name == entry.tensor.name) {
                Place::File(bytes.clone())
            } else {
                if entry.multiplied {
                    report(done, total)?;
                }
                let bytes = source.bytes(&entry.tensor)?;
                if placement.lock || (entry.multiplied && if entry.routed { routed_fit } else { dense_fit }) {
                    bytes.prefault();
                } else if !entry.multiplied {
                    bytes.expect_lookups();
                }
                latest = Some((entry.tensor.name.clone(), bytes.clone()));
                Place::File(bytes)
            };
            done += if packed { 0 } else { entry.packed_bytes() };
            entries.push((entry, place));
        }
        report(1, 1)?;
        Ok(Weights { entries, arena, streams_experts: !routed_fit && !placement.lock })
    }

    /// What [`Self::load`] would take now.
    pub fn footprint(&self, source: &Source, placement: Placement) -> Footprint {
        self.layout(source, placement).footprint
    }

    fn layout(&self, source: &Source, placement: Placement) -> Layout {
        Layout::new(&self.entries, source, placement.repack, memory::available())
    }
}

/// `report` gets the bytes that are done.
fn pack(entries: &[&Entry], source: &Source, report: &mut impl FnMut(usize) -> Result<()>) -> Result<Pages> {
    let len = entries.iter().map(|entry| entry.packed_bytes()).sum();
    // The pages are committed by the threads that fill them.
    let (mut claim, mut arena) = (memory::claim(len, PURPOSE)?, Pages::reserve_to_fill(len, PURPOSE)?);
    let mut rest = &mut arena[..];
    let places =
        entries.iter().filter_map(|entry| Some((entry, rest.split_off_mut(..entry.packed_bytes())?)));
    let mut pieces: Vec<Piece> = places.flat_map(|(entry, place)| entry.pieces(place)).collect();

    let (mut team, failure) = (Team::default(), OnceLock::new());
    team.set_threads(pieces.len().div_ceil(TASK_STRIPES))?;
    let mut done = 0;
    for pieces in pieces.chunks_mut(team.threads() * TASK_STRIPES) {
        report(done)?;
        let bytes: usize = pieces.iter().map(Piece::bytes).sum();
        claim.settle(bytes);
        done += bytes;
        team.for_each(pieces.chunks_mut(TASK_STRIPES), |worker, pieces| {
            if let Err(error) = pieces.iter_mut().try_for_each(|piece| piece.fill(source, worker)) {
                failure.get_or_init(|| error);
            }
        });
        failure.get().cloned().map_or(Ok(()), Err)?;
    }
    Ok(arena)
}

impl Weights {
    /// Says that an expert's matrix is about to be multiplied, so that it can be read while others are.
    pub fn read_ahead(&self, id: WeightId, index: usize) {
        if self.streams_experts
            && let (entry, Place::File(bytes)) = &self.entries[id.0]
        {
            bytes.read_ahead(entry.stored_range(index));
        }
    }

    /// Matrix `index` of an entry.
    pub fn matrix(&self, id: WeightId, index: usize) -> Matrix<'_> {
        match &self.entries[id.0] {
            (entry, Place::Arena(offset)) => {
                let arena = self.arena.as_deref().unwrap_or_default();
                entry.matrix(&arena[offset + index * entry.packed_matrix_bytes()..], true)
            }
            (entry, Place::File(bytes)) => entry.matrix(&bytes[entry.offset(index)..], false),
        }
    }
}
