//! Writes the MCAP file, in memory that does not grow with it.
//!
//! The mcap crate's writer keeps an entry for every chunk until the end, even when told to write no
//! index. So the few kinds of record that a recording has are framed here.

use std::io::{self, Write};

use mcap::records::op;

use super::{CLOCK_CHANNEL, EVENT_CHANNEL, PROFILE, RUN_CHANNEL};
use crate::model::Run;
use crate::recording::batch::{Batch, BatchHeader};
use crate::recording::header;

const LIBRARY: &str = concat!("iowatch ", env!("CARGO_PKG_VERSION"));
/// MCAP's value for a checksum that was not computed. Only chunks have a real one.
const NO_CHECKSUM: [u8; 4] = [0; 4];

#[derive(Clone)]
pub struct McapWriter<W: Write> {
    out: W,
    written: u64,
    header: Vec<u8>,
    latest: BatchHeader,
}

impl<W: Write> McapWriter<W> {
    /// Starts a file whose first batch will have `first_event` events of the run before it.
    pub fn new(out: W, run: &Run, first_event: u64) -> io::Result<Self> {
        let (start, first) = (run.from, first_event);
        let latest = BatchHeader {
            run: run.started_unix_ns,
            first,
            start,
            end: start,
            ..BatchHeader::default()
        };
        let mut writer = Self { out, written: 0, header: header::write(run, first_event)?, latest };
        let opening = record(op::HEADER, &[&text(PROFILE), &text(LIBRARY)]);
        let chunk = writer.chunk(&[channels(), writer.message(RUN_CHANNEL, &writer.header)]);
        writer.put(&[mcap::MAGIC, &opening, &chunk].concat())?;
        Ok(writer)
    }

    pub fn write(&mut self, batch: &Batch) -> io::Result<()> {
        self.latest = batch.head;
        let mut messages = Vec::new();
        // Repeat the header, so that damage to the first copy does not lose the whole file.
        if batch.head.is_checkpoint() || batch.head.last {
            messages.push(self.message(RUN_CHANNEL, &self.header));
        }
        messages.push(self.message(EVENT_CHANNEL, &batch.to_bytes()));
        if let Some(step) = batch.head.clock_step {
            let words = [step.at.to_le_bytes(), step.ahead_ns.to_le_bytes()];
            messages.push(self.message(CLOCK_CHANNEL, words.as_flattened()));
        }
        self.put(&self.chunk(&messages))
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.write(&Batch::closing(self.latest))?;
        let data_end = record(op::DATA_END, &[&NO_CHECKSUM]);
        // The summary's offset also tells a reader where the file began, if it is joined to
        // another.
        let (summary, summary_offsets) = (self.written + data_end.len() as u64, 0_u64);
        let footer = record(
            op::FOOTER,
            &[&summary.to_le_bytes(), &summary_offsets.to_le_bytes(), &NO_CHECKSUM],
        );
        self.put(&[&data_end, &channels(), &footer, mcap::MAGIC].concat())?;
        Ok(self.out)
    }

    fn put(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.written += bytes.len() as u64;
        self.out.write_all(bytes)?;
        self.out.flush()
    }

    fn time(&self) -> [u8; 8] {
        (self.latest.run.max(0) as u64 + self.latest.start).to_le_bytes()
    }

    fn message(&self, channel: u16, data: &[u8]) -> Vec<u8> {
        let (sequence, time) = (0_u32.to_le_bytes(), self.time());
        record(op::MESSAGE, &[&channel.to_le_bytes(), &sequence, &time, &time, data])
    }

    fn chunk(&self, records: &[Vec<u8>]) -> Vec<u8> {
        let (records, time, compression) = (records.concat(), self.time(), text(""));
        let size = (records.len() as u64).to_le_bytes();
        let checksum = crc32fast::hash(&records).to_le_bytes();
        record(op::CHUNK, &[&time, &time, &size, &checksum, &compression, &size, &records])
    }
}

impl McapWriter<Vec<u8>> {
    /// What has been written since the last call.
    pub fn take_bytes(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.out)
    }
}

fn channels() -> Vec<u8> {
    let (schema, metadata) = (0_u16.to_le_bytes(), 0_u32.to_le_bytes());
    let channel = |id: u16, topic, encoding| {
        record(op::CHANNEL, &[&id.to_le_bytes(), &schema, &text(topic), &text(encoding), &metadata])
    };
    [
        channel(RUN_CHANNEL, "run", "json"),
        channel(EVENT_CHANNEL, "events", "iowatch-batch"),
        channel(CLOCK_CHANNEL, "clock", "iowatch-clock"),
    ]
    .concat()
}

fn record(opcode: u8, fields: &[&[u8]]) -> Vec<u8> {
    let length = fields.iter().map(|field| field.len() as u64).sum::<u64>().to_le_bytes();
    [&[&[opcode][..], &length], fields].concat().concat()
}

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u32).to_le_bytes(), text.as_bytes()].concat()
}
