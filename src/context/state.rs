//! Saving and restoring a context's memory, in buffers and in files. `docs/state.md` describes the formats.

use std::fs::File;
use std::io::{BufReader, Read, Seek, Write};
use std::path::Path;

use super::Context;
use crate::error::{Result, Within};
use crate::memory::state::{Image, Reader, Snapshot};
use crate::os::replace::replace_file;

/// Starts the state of a sequence in a buffer.
const SEQUENCE_MAGIC: u32 = 0xaf14_3cd8;
/// Longer than any architecture's name.
const MAX_NAME_BYTES: usize = 64;

/// What to save or restore.
#[derive(Clone, Copy, Debug)]
pub enum Part {
    Whole,
    /// One sequence, or with -1 all of them.
    Sequence(i32),
    /// Only what removing tokens from a sequence cannot bring back. An attention cache has nothing of that kind.
    Checkpoint(i32),
}

impl Part {
    fn sequence(self) -> Option<i32> {
        match self {
            Self::Sequence(id) | Self::Checkpoint(id) if id != -1 => Some(id),
            _ => None,
        }
    }
}

/// How a kind of state file begins.
#[derive(Clone, Copy, Debug)]
pub struct FileKind {
    pub magic: u32,
    pub version: u32,
}

/// A state file, read up to its tokens.
pub struct StateFile<'a> {
    path: &'a Path,
    reader: Reader<BufReader<File>>,
    token_count: usize,
}

impl<'a> StateFile<'a> {
    /// Magic, version and number of tokens.
    pub const HEADER_BYTES: usize = 12;

    pub fn open(path: &'a Path, kind: FileKind) -> Result<Self> {
        let open = || -> Result<Self> {
            let file = File::open(path)?;
            let len = file.metadata()?.len();
            let mut reader = Reader::new(BufReader::with_capacity(1 << 16, file), len);
            let (magic, version) = (reader.u32()?, reader.u32()?);
            ensure!(magic == kind.magic, "it starts with {magic:#010x}, not with {:#010x}", kind.magic);
            ensure!(version == kind.version, "it has version {version}, but only {} is read", kind.version);
            let token_count = reader.u32()? as usize;
            reader.require(4 * token_count as u64)?;
            Ok(Self { path, reader, token_count })
        };
        open().within(|| format!("cannot load state from {}", path.display()))
    }

    pub fn token_count(&self) -> usize {
        self.token_count
    }
}

impl Context {
    /// The number of bytes that [`Self::save_state`] writes.
    pub fn state_len(&self, part: Part) -> Result<usize> {
        Ok(self.buffer_header(part).len() + self.snapshot(part)?.map_or(0, |snapshot| snapshot.byte_len()))
    }

    /// Returns the number of bytes written.
    pub fn save_state(&mut self, part: Part, mut buffer: &mut [u8]) -> Result<usize> {
        let len = self.state_len(part)?;
        ensure!(len <= buffer.len(), "the state takes {len} bytes, but the buffer has {}", buffer.len());
        buffer.write_all(&self.buffer_header(part))?;
        self.write_memory(part, &mut buffer)?;
        Ok(len)
    }

    /// Returns the number of bytes read.
    pub fn restore_state(&mut self, part: Part, mut reader: Reader<impl Read + Seek>) -> Result<usize> {
        if !matches!(part, Part::Whole) {
            ensure!(reader.u32()? == SEQUENCE_MAGIC, "the buffer does not hold the state of a sequence");
            // The id that it was saved from.
            reader.i32()?;
        }
        let image = self.parse(part, &mut reader)?;
        let len = reader.offset() as usize;
        self.restore(part, image, &mut reader)?;
        Ok(len)
    }

    /// Returns the size of the file.
    pub fn save_state_file(
        &mut self,
        part: Part,
        path: &Path,
        kind: FileKind,
        tokens: &[i32],
    ) -> Result<usize> {
        let count =
            u32::try_from(tokens.len()).map_err(|_| invalid!("{} tokens are too many", tokens.len()))?;
        let name = if matches!(part, Part::Whole) { self.buffer_header(part) } else { Vec::new() };
        let memory_len = self.snapshot(part)?.map_or(0, |snapshot| snapshot.byte_len());
        replace_file(path, |out| {
            [kind.magic, kind.version, count]
                .iter()
                .try_for_each(|word| out.write_all(&word.to_le_bytes()))?;
            tokens.iter().try_for_each(|token| out.write_all(&token.to_le_bytes()))?;
            out.write_all(&name)?;
            self.write_memory(part, out)
        })
        .within(|| format!("cannot save state to {}", path.display()))?;
        Ok(StateFile::HEADER_BYTES + size_of_val(tokens) + name.len() + memory_len)
    }

    /// Puts the file's tokens at the start of `tokens`, and returns the number of bytes read.
    pub fn restore_state_file(&mut self, part: Part, file: StateFile, tokens: &mut [i32]) -> Result<usize> {
        let StateFile { path, mut reader, token_count } = file;
        let mut restore = || -> Result<usize> {
            let room = tokens.len();
            ensure!(token_count <= room, "it has {token_count} tokens, but the buffer has room for {room}");
            reader.skip(4 * token_count as u64)?;
            let image = self.parse(part, &mut reader)?;
            // As upstream, a caller's own data may follow a sequence: the length returned says where it starts.
            let (len, extra) = (reader.offset() as usize, reader.remaining());
            ensure!(extra == 0 || !matches!(part, Part::Whole), "{extra} bytes follow the end of the state");
            reader.seek(StateFile::HEADER_BYTES as u64)?;
            for token in &mut tokens[..token_count] {
                *token = reader.i32()?;
            }
            self.restore(part, image, &mut reader)?;
            Ok(len)
        };
        restore().within(|| format!("cannot load state from {}", path.display()))
    }

    fn buffer_header(&self, part: Part) -> Vec<u8> {
        let name = self.model.config.architecture.as_bytes();
        match part {
            Part::Whole => [&(name.len() as u32).to_le_bytes(), name].concat(),
            Part::Sequence(id) | Part::Checkpoint(id) => {
                [SEQUENCE_MAGIC.to_le_bytes(), id.to_le_bytes()].concat()
            }
        }
    }

    fn snapshot(&self, part: Part) -> Result<Option<Snapshot>> {
        let Some(memory) = &self.memory else { return Ok(None) };
        if let Part::Checkpoint(_) = part {
            return part.sequence().map_or(Ok(None), |id| memory.bounds(id).map(|_| None));
        }
        Snapshot::new(memory, part.sequence(), !self.flash_attention).map(Some)
    }

    fn write_memory(&mut self, part: Part, out: &mut impl Write) -> Result<()> {
        let (Some(snapshot), Some(memory)) = (self.snapshot(part)?, &self.memory) else { return Ok(()) };
        let mut store = memory.claim()?;
        // The format has no place for rotations still owed.
        if let Some(engine) = &mut self.engine {
            engine.settle_shifts(memory, &mut store)?;
        }
        snapshot.write(&store, out)
    }

    fn parse(&self, part: Part, reader: &mut Reader<impl Read + Seek>) -> Result<Option<Image>> {
        if let Part::Whole = part {
            let (own, mut name) = (&self.model.config.architecture, [0; MAX_NAME_BYTES]);
            let name = name
                .get_mut(..reader.u32()? as usize)
                .ok_or_else(|| invalid!("this is not a context's state"))?;
            reader.read(name)?;
            ensure!(
                name == own.as_bytes(),
                "the state is of a {} model, not of a {own} one",
                name.escape_ascii()
            );
        }
        let memory = self.memory.as_ref().filter(|_| !matches!(part, Part::Checkpoint(_)));
        memory.map(|memory| Image::parse(reader, memory.shape())).transpose()
    }

    fn restore(
        &mut self,
        part: Part,
        image: Option<Image>,
        reader: &mut Reader<impl Read + Seek>,
    ) -> Result<()> {
        match (image, &self.memory) {
            (Some(image), Some(memory)) => image.restore(memory, part.sequence(), reader),
            _ => Ok(()),
        }
    }
}
