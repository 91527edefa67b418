//! The MCAP file around the batches: one checksummed chunk for each.
//!
//! Reading trusts nothing but a chunk's checksum, and can start at any offset. So it needs no
//! index, and a crashed or damaged file is read in the same way as a whole one.
//!
//! The [MCAP](https://mcap.dev) profile is `iowatch`. Chunks are uncompressed, have a CRC-32, and
//! follow one another directly. A reader finds a time by bisection.
//!
//! | Channel | Topic | Messages |
//! |---|---|---|
//! | 1 | `run` | The JSON header: first, again with each checkpoint, and at the end |
//! | 2 | `events` | One batch in each chunk |
//! | 3 | `clock` | One after each batch, once the wall clock has stepped by 10 ms or more |
//!
//! A `clock` message is two little-endian 64-bit numbers of nanoseconds: the offset in the run of
//! the latest step, and, signed, how far the wall clock was then ahead of the run's start time
//! plus that offset.

mod concatenated;
#[cfg(test)]
mod tests;
mod writer;

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use anyhow::{Result, ensure};
use mcap::records::{Record, op};

pub use self::concatenated::TrailingData;
pub use self::writer::McapWriter;
use super::batch::Batch;
use super::columns::MAX_SECTION_BYTES;
use crate::model::ClockStep;

const PROFILE: &str = "iowatch";
const RUN_CHANNEL: u16 = 1;
const EVENT_CHANNEL: u16 = 2;
const CLOCK_CHANNEL: u16 = 3;
/// An opcode and a length.
const RECORD_HEAD: usize = 9;
/// The record's head, two times, a size, the checksum, an empty compression name, and a size.
const CHUNK_HEAD: usize = RECORD_HEAD + 40;
const MAX_CHUNK_BYTES: u64 = 2 * MAX_SECTION_BYTES as u64;
const MAX_HEADER_BYTES: usize = 4 << 20;
const SCAN_BYTES: usize = 16 << 10;
/// The magic, the head of the first record, and the profile with its length.
pub const SIGNATURE_BYTES: usize = mcap::MAGIC.len() + RECORD_HEAD + 4 + PROFILE.len();

/// Whether `start` is the beginning of a recording, of any version.
pub fn is_signature(start: &[u8]) -> bool {
    start.len() >= SIGNATURE_BYTES && start.starts_with(mcap::MAGIC) && has_profile(start)
}

/// Whether the MCAP profile is iowatch's, as far as `start` contains it.
fn has_profile(start: &[u8]) -> bool {
    let expected = [&(PROFILE.len() as u32).to_le_bytes(), PROFILE.as_bytes()].concat();
    let profile = start.iter().skip(mcap::MAGIC.len() + RECORD_HEAD);
    profile.zip(&expected).all(|(found, expected)| found == expected)
}

/// A chunk whose checksum is right.
#[derive(Default)]
pub struct Chunk {
    pub offset: u64,
    pub end: u64,
    pub header: Option<Vec<u8>>,
    pub batch: Option<Batch>,
}

pub struct Chunks {
    file: File,
    /// How much of the file is read: at most its size when it was opened, since it may still be
    /// growing.
    pub length: u64,
}

impl Chunks {
    pub fn open(file: File) -> Result<Self> {
        let length = file.metadata()?.len();
        ensure!(length > 0, "it is empty, so no recording was written to it");
        let chunks = Self { file, length };
        let start = chunks.read(0, SIGNATURE_BYTES)?;
        let magic = &start[..start.len().min(mcap::MAGIC.len())];
        ensure!(
            mcap::MAGIC.starts_with(magic),
            "it is not an iowatch recording; `iowatch record -o FILE` makes one"
        );
        ensure!(has_profile(&start), "it is an MCAP file, but not an iowatch recording");
        Ok(chunks)
    }

    /// Returns fewer bytes at the end of the file.
    fn read(&self, offset: u64, bytes: usize) -> io::Result<Vec<u8>> {
        let mut buffer = vec![0; self.length.saturating_sub(offset).min(bytes as u64) as usize];
        self.file.read_exact_at(&mut buffer, offset)?;
        Ok(buffer)
    }

    /// The first intact chunk that starts in `offset..before`.
    pub fn find(&self, mut offset: u64, before: u64) -> io::Result<Option<Chunk>> {
        let (began, mut wasted) = (offset, 0);
        // Most often a chunk starts right here.
        let mut stride = 1;
        while offset < before.min(self.length) {
            let window =
                self.read(offset, stride.min((before - offset) as usize) + CHUNK_HEAD - 1)?;
            for (skipped, head) in window.array_windows().enumerate() {
                let Some((size, checksum)) = chunk_head(head) else { continue };
                let offset = offset + skipped as u64;
                let end = offset + CHUNK_HEAD as u64 + size;
                if end > self.length {
                    continue;
                }
                let records = self.read(end - size, size as usize)?;
                if crc32fast::hash(&records) == checksum {
                    return Ok(Some(Chunk { offset, end, ..contents(&records) }));
                }
                // Damaged chunks never overlap, but forged ones can, and would make the search
                // quadratic.
                wasted += size;
                if wasted > offset - began + 2 * MAX_CHUNK_BYTES {
                    return Err(io::Error::other("its chunks claim impossible sizes"));
                }
            }
            offset += stride as u64;
            stride = SCAN_BYTES;
        }
        Ok(None)
    }
}

/// The size and checksum of the records that follow, if `head` could begin one of our chunks.
#[inline]
fn chunk_head(head: &[u8; CHUNK_HEAD]) -> Option<(u64, u32)> {
    if head[0] != op::CHUNK {
        return None;
    }
    let word = |at: usize| head[at..].first_chunk().copied().map(u64::from_le_bytes);
    let (length, size, checksum_and_name, stored) = (word(1)?, word(25)?, word(33)?, word(41)?);
    let consistent = size <= MAX_CHUNK_BYTES
        && stored == size
        && length == size + (CHUNK_HEAD - RECORD_HEAD) as u64;
    Some((size, checksum_and_name.try_into().ok()?)).filter(|_| consistent)
}

fn contents(mut records: &[u8]) -> Chunk {
    let mut chunk = Chunk::default();
    while let Some(([opcode, length @ ..], rest)) = records.split_first_chunk::<RECORD_HEAD>()
        && let Some((body, rest)) = rest.split_at_checked(u64::from_le_bytes(*length) as usize)
    {
        records = rest;
        if *opcode == op::MESSAGE
            && let Ok(Record::Message { header, data }) = mcap::parse_record(op::MESSAGE, body)
        {
            match header.channel_id {
                RUN_CHANNEL if data.len() <= MAX_HEADER_BYTES => {
                    chunk.header = Some(data.into_owned());
                }
                EVENT_CHANNEL => chunk.batch = Batch::from_bytes(&data),
                CLOCK_CHANNEL => {
                    if let (Some(batch), [at, ahead, ..]) = (&mut chunk.batch, data.as_chunks().0) {
                        let (at, ahead_ns) = (u64::from_le_bytes(*at), i64::from_le_bytes(*ahead));
                        batch.head.clock_step =
                            (at < batch.head.end).then_some(ClockStep { at, ahead_ns });
                    }
                }
                _ => {}
            }
        }
    }
    chunk
}
