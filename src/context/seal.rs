//! What tells a state file that is damaged, or of another model, from a good one.
//!
//! llama.cpp's format has no field for it, and llama.cpp must still read our files to their last byte. In the file of one
//! sequence it ignores each cell's sequence id, so the unused bytes of the first few hold a seal, which survives copying.
//! Every file also gets a longer one as an extended attribute.

use std::ffi::CStr;
use std::fs::File;
use std::hash::Hasher;
use std::os::unix::fs::FileExt;

use twox_hash::XxHash3_64;
use zerocopy::little_endian::{F32, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use crate::error::Result;
use crate::memory::MAX_SEQUENCES;
use crate::os::attribute;

const ATTRIBUTE: &CStr = c"user.llama-rs.state";
/// The state is digested in this many parts, which shows whether it differs here and there or throughout.
const PARTS: usize = 128;
const BUFFER_BYTES: usize = 1 << 18;
/// An id needs only the first of its four bytes.
const SPARE_BYTES: usize = 3;
const SEAL_CELLS: usize = size_of::<Seal>() / SPARE_BYTES;

/// What the keys and values of a context depend on, besides its tokens and adapters.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Provenance {
    weights: U64,
    rope_freq_base: F32,
    rope_freq_scale: F32,
}

impl Provenance {
    pub fn new(weights: u64, rope_freq_base: f32, rope_freq_scale: f32) -> Self {
        Self {
            weights: weights.into(),
            rope_freq_base: rope_freq_base.into(),
            rope_freq_scale: rope_freq_scale.into(),
        }
    }

    fn require(&self, saved: &Self) -> Result<()> {
        ensure!(saved.weights == self.weights, "the state is of another model: its weights differ");
        let [there, here] =
            [saved, self].map(|origin| (origin.rope_freq_base.get(), origin.rope_freq_scale.get()));
        ensure!(
            there == here,
            "the state has other RoPE settings: (base, scale) is {there:?} there and {here:?} here"
        );
        Ok(())
    }
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Seal {
    origin: Provenance,
    /// Of the whole [`Record`].
    digest: U64,
}

/// The value of the attribute.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Record {
    origin: Provenance,
    len: U64,
    /// The digest of the header and the tokens.
    head: U32,
    parts: [U32; PARTS],
}

impl Record {
    fn seal(&self) -> Seal {
        Seal { origin: self.origin, digest: XxHash3_64::oneshot(self.as_bytes()).into() }
    }

    /// An attribute stays when another program writes a whole new state over the file.
    fn is_of_another_state(&self, found: &Self) -> bool {
        let changed = self.parts.iter().zip(&found.parts).filter(|(then, now)| then != now).count();
        changed > if self.head == found.head { PARTS / 3 } else { 0 }
    }
}

/// A state file, as far as it is sealed.
pub struct Sealed<'a> {
    file: &'a File,
    /// Where the tokens end.
    head: u64,
    /// The offsets of the spare bytes, if there are enough.
    spare: Vec<u64>,
}

impl<'a> Sealed<'a> {
    /// `cell_bytes` is the size of a cell's entry if the file is that of one sequence.
    pub fn new(file: &'a File, head: u64, cell_bytes: Option<usize>) -> Self {
        let spare = cell_bytes.and_then(|bytes| find_spare_bytes(file, head, bytes as u64));
        Self { file, head, spare: spare.unwrap_or_default() }
    }

    /// For a file that has just been written.
    pub fn write(&self, len: u64, origin: Provenance) -> Result<()> {
        let record = self.record(len, origin)?;
        attribute::set(self.file, ATTRIBUTE, record.as_bytes());
        let seal = record.seal();
        let mut pieces = seal.as_bytes().chunks(SPARE_BYTES).zip(&self.spare);
        Ok(pieces.try_for_each(|(piece, &offset)| self.file.write_all_at(piece, offset))?)
    }

    /// For a state that ends at `len`. One that was never sealed passes.
    pub fn check(&self, len: u64, origin: &Provenance) -> Result<()> {
        const DAMAGED: &str = "the state is damaged: its bytes are not those that were saved";
        let mut seal = Seal::new_zeroed();
        for (piece, &offset) in seal.as_mut_bytes().chunks_mut(SPARE_BYTES).zip(&self.spare) {
            self.file.read_exact_at(piece, offset)?;
        }
        if seal.as_bytes().iter().any(|&byte| byte != 0) {
            ensure!(self.record(len, seal.origin)?.seal().digest == seal.digest, "{DAMAGED}");
            return origin.require(&seal.origin);
        }

        let saved =
            attribute::get(self.file, ATTRIBUTE).and_then(|bytes| Record::read_from_bytes(&bytes).ok());
        let file_len = self.file.metadata()?.len();
        let Some(saved) = saved.filter(|saved| (self.head..=file_len).contains(&saved.len.get())) else {
            return Ok(());
        };
        let found = self.record(saved.len.get(), saved.origin)?;
        if found.as_bytes() == saved.as_bytes() {
            return origin.require(&saved.origin);
        }
        ensure!(saved.is_of_another_state(&found), "{DAMAGED}");
        Ok(())
    }

    fn record(&self, len: u64, origin: Provenance) -> Result<Record> {
        let mut buffer = vec![0; BUFFER_BYTES];
        let mut digest = |start: u64, end: u64| -> Result<U32> {
            let mut hasher = XxHash3_64::new();
            for offset in (start..end).step_by(BUFFER_BYTES) {
                let bytes = &mut buffer[..BUFFER_BYTES.min((end - offset) as usize)];
                self.file.read_exact_at(bytes, offset)?;
                let spare = self.spare.iter().flat_map(|&first| first..first + SPARE_BYTES as u64);
                for at in spare.filter_map(|at| at.checked_sub(offset)) {
                    bytes.get_mut(at as usize).map(|byte| *byte = 0).unwrap_or_default();
                }
                hasher.write(bytes);
            }
            Ok((hasher.finish() as u32).into())
        };
        let mut record =
            Record { origin, len: len.into(), head: digest(0, self.head)?, parts: [U32::ZERO; PARTS] };
        let start = |part: usize| self.head + (len - self.head) * part as u64 / PARTS as u64;
        for (part, slot) in record.parts.iter_mut().enumerate() {
            *slot = digest(start(part), start(part + 1))?;
        }
        Ok(record)
    }
}

/// The sequence's cells follow the number of streams and the counts of the empty ones. Each ends in its id.
fn find_spare_bytes(file: &File, head: u64, cell_bytes: u64) -> Option<Vec<u64>> {
    let word = |index: u64| {
        let mut word = U32::ZERO;
        file.read_exact_at(word.as_mut_bytes(), head + 4 * index).ok().map(|()| word.get() as usize)
    };
    let stream = (1..=word(0)?.min(MAX_SEQUENCES) as u64).find(|&stream| word(stream) != Some(0))?;
    let spare = |cell: usize| head + 4 * (stream + 1) + cell as u64 * cell_bytes - SPARE_BYTES as u64;
    (word(stream)? >= SEAL_CELLS).then(|| (1..=SEAL_CELLS).map(spare).collect())
}
