//! Converting in rounds on all cores. One task of each round writes the round before, so the disk is busy meanwhile.

use std::sync::{Mutex, PoisonError};

use super::QuantizeLimits;
use super::piece::{PIECE_LEN, TensorPiece};
use crate::backend::cpu::{Team, Worker};
use crate::error::{Error, Result};
use crate::os::grow::Grow;

/// Enough that threads seldom wait for the last piece of a round.
const PIECES_FOR_A_THREAD: usize = 32;
/// For each of the two buffers.
const MAX_ROUND_BYTES: usize = 64 << 20;

enum Task<'a> {
    Write(&'a [u8]),
    Convert(TensorPiece<'a>, &'a mut [u8]),
}

pub struct ConversionStream {
    team: Team,
    round_len: usize,
    /// The one that is being filled, and the one that is being written.
    buffers: [Vec<u8>; 2],
}

impl ConversionStream {
    pub fn new(limits: QuantizeLimits) -> Result<Self> {
        let mut team = Team::default();
        team.set_threads(limits.threads)?;
        let affordable = (limits.buffer_bytes / 2).min(MAX_ROUND_BYTES) / size_of::<f32>();
        let round_len = (team.threads() * PIECES_FOR_A_THREAD * PIECE_LEN).min(affordable);
        Ok(Self { team, round_len, buffers: Default::default() })
    }

    /// `write` gets the converted pieces in order. `after_round` runs on the caller's thread.
    pub fn run<'a>(
        &mut self,
        pieces: impl Iterator<Item = TensorPiece<'a>>,
        convert: impl Fn(TensorPiece, &mut Worker, &mut [u8]) -> Result<()> + Sync,
        write: impl Fn(&[u8]) -> Result<()> + Sync,
        mut after_round: impl FnMut(&[TensorPiece]) -> Result<()>,
    ) -> Result<()> {
        let (mut pieces, mut round) = (pieces.peekable(), Vec::new());
        while pieces.peek().is_some() {
            round.clear();
            let mut len = 0;
            while let Some(piece) = pieces.next_if(|piece| len == 0 || len + piece.len <= self.round_len) {
                len += piece.len;
                round.push(piece);
            }
            let [filling, full] = &mut self.buffers;
            filling.try_resize(round.iter().map(TensorPiece::byte_len).sum(), 0, "converted tensors")?;
            let mut room = &mut filling[..];
            let conversions = round
                .iter()
                .filter_map(|&piece| Some(Task::Convert(piece, room.split_off_mut(..piece.byte_len())?)));

            // The earliest task's, so that the message does not depend on the threads.
            let failure = Mutex::new(None::<(usize, Error)>);
            self.team.for_each(
                [Task::Write(full)].into_iter().chain(conversions).enumerate(),
                |worker, (index, task)| {
                    let result = match task {
                        Task::Write(bytes) => write(bytes),
                        Task::Convert(piece, out) => convert(piece, worker, out),
                    };
                    if let Err(error) = result {
                        let mut failure = failure.lock().unwrap_or_else(PoisonError::into_inner);
                        *failure =
                            failure.take().filter(|(other, _)| *other < index).or(Some((index, error)));
                    }
                },
            );
            if let Some((_, error)) = failure.into_inner().unwrap_or_else(PoisonError::into_inner) {
                return Err(error);
            }
            self.buffers.swap(0, 1);
            after_round(&round)?;
        }
        write(&self.buffers[1])?;
        self.buffers[1].clear();
        Ok(())
    }
}
