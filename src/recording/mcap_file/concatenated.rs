//! Finds where a recording ends in a file that holds more, as after `cat a.iow b.iow`.

use std::{fmt, io};

use super::{Chunks, RECORD_HEAD, SCAN_BYTES, SIGNATURE_BYTES, is_signature};

/// The record that follows the last chunk: its head, and a checksum.
const DATA_END_BYTES: u64 = RECORD_HEAD as u64 + 4;
/// The footer's fields, which come before the closing magic: two offsets and a checksum.
const FOOTER_FIELDS: u64 = 20;
const MAGIC_BYTES: u64 = mcap::MAGIC.len() as u64;

/// What a file holds after its first recording.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TrailingData {
    Recording { offset: u64 },
    Other { offset: u64, bytes: u64 },
}

impl TrailingData {
    pub fn offset(self) -> u64 {
        let (Self::Recording { offset } | Self::Other { offset, .. }) = self;
        offset
    }
}

impl fmt::Display for TrailingData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Recording { .. } => {
                f.write_str("it holds more than one recording, and only the first is read")?;
            }
            Self::Other { bytes: 1, .. } => {
                f.write_str("1 byte follows the end of the recording, and is not read")?;
            }
            Self::Other { bytes, .. } => {
                write!(f, "{bytes} bytes follow the end of the recording, and are not read")?;
            }
        }
        write!(f, "; `tail -c +{}` gives the rest", self.offset() + 1)
    }
}

impl Chunks {
    /// What follows the recording whose last intact chunk ends at `end`.
    pub fn data_after(&self, end: u64) -> io::Result<Option<TrailingData>> {
        let Some(mut offset) = self.find_magic(end)? else { return Ok(None) };
        // This magic ends the recording, unless the recording was cut short and the magic starts
        // the next.
        if !self.begins_at(offset)? {
            offset += MAGIC_BYTES;
        }
        if self.begins_at(offset)? {
            return Ok(Some(TrailingData::Recording { offset }));
        }
        Ok((offset < self.length)
            .then(|| TrailingData::Other { offset, bytes: self.length - offset }))
    }

    /// The start of the recording whose closing chunk ends at `end`, unless that is the start of
    /// the file. It follows from the footer, whose offsets count from the recording's own start.
    pub fn later_start(&self, end: u64) -> io::Result<Option<u64>> {
        let Some(magic) = self.find_magic(end)? else { return Ok(None) };
        let field = self.read(magic.saturating_sub(FOOTER_FIELDS), 8)?;
        let summary = field.first_chunk().copied().map(u64::from_le_bytes);
        match summary.and_then(|summary| (end + DATA_END_BYTES).checked_sub(summary)) {
            Some(start) if (1..end).contains(&start) && self.begins_at(start)? => Ok(Some(start)),
            _ => Ok(None),
        }
    }

    fn begins_at(&self, offset: u64) -> io::Result<bool> {
        Ok(is_signature(&self.read(offset, SIGNATURE_BYTES)?))
    }

    fn find_magic(&self, from: u64) -> io::Result<Option<u64>> {
        for offset in (from..self.length).step_by(SCAN_BYTES) {
            let bytes = self.read(offset, SCAN_BYTES + mcap::MAGIC.len() - 1)?;
            if let Some(at) = bytes.windows(mcap::MAGIC.len()).position(|it| it == mcap::MAGIC) {
                return Ok(Some(offset + at as u64));
            }
        }
        Ok(None)
    }
}
