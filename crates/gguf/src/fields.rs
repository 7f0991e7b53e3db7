//! The little-endian fields of a header, each checked against the file's size before it costs anything.

use std::io::{BufReader, Read};

use llama_rs_error::{Result, ensure};
use llama_rs_os::grow::Grow;

pub const MAX_HEADER_BYTES: u64 = 256 << 20;
const MAX_NAME_BYTES: u64 = (1 << 16) - 1;

pub struct HeaderFields<'a> {
    input: BufReader<&'a mut dyn Read>,
    position: u64,
    size: u64,
}

impl<'a> HeaderFields<'a> {
    pub fn new(input: &'a mut dyn Read, size: u64) -> Self {
        Self { input: BufReader::with_capacity(1 << 16, input), position: 0, size }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.advance(N as u64)?;
        self.input.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    pub fn count(&mut self, limit: u64, what: &str) -> Result<usize> {
        let count = self.u64()?;
        ensure!(count <= limit, "the file is damaged: it claims {count} {what}, and the limit is {limit}");
        Ok(count as usize)
    }

    /// The name of a key or a tensor.
    pub fn name(&mut self) -> Result<String> {
        let (len, mut bytes) = (self.count(MAX_NAME_BYTES, "bytes in a name")?, Vec::new());
        ensure!(len > 0, "the file is damaged: a key or tensor has no name");
        self.append_to(&mut bytes, len)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub fn append_to(&mut self, bytes: &mut Vec<u8>, len: usize) -> Result<()> {
        self.advance(len as u64)?;
        bytes.make_room(len, "metadata")?;
        let start = bytes.len();
        bytes.resize(start + len, 0);
        Ok(self.input.read_exact(&mut bytes[start..])?)
    }

    fn advance(&mut self, len: u64) -> Result<()> {
        self.expect(len)?;
        self.position += len;
        Ok(())
    }

    /// Fails unless the header has room for `len` more bytes.
    pub fn expect(&self, len: u64) -> Result<()> {
        let position = self.position + len;
        ensure!(
            position <= self.size,
            "the file is cut short inside its header: at least {} bytes are missing; download it again",
            position - self.size
        );
        ensure!(
            position <= MAX_HEADER_BYTES,
            "the header is larger than the limit of {} MiB",
            MAX_HEADER_BYTES >> 20
        );
        Ok(())
    }
}
