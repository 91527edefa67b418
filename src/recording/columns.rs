//! Numbers in columns, compressed together: the lowest layer of the file format.
//!
//! A number is a LEB128 varint whose first, second and later bytes go to three separate planes.
//! Each plane then holds bytes of one distribution, which is what zstd's entropy coder needs.
//!
//! A section is one zstd frame, or is empty. It holds 69 little-endian 32-bit lengths, then the 69
//! planes with those lengths, three for each [`Column`], and then the *tail*, which holds the
//! fields of `skippable_events`. A difference that can be negative is zigzag-encoded. Text is a
//! length, followed by its UTF-8 in the third plane.

use std::cell::RefCell;
use std::io::{self, Write};

use zstd::stream::raw::CParameter;
use zstd::zstd_safe::CCtx;

/// The largest size of a decompressed section. A larger claim is refused before anything is
/// allocated.
pub const MAX_SECTION_BYTES: usize = 32 << 20;
/// A shorter plane is not worth its own zstd block and entropy table.
const OWN_BLOCK_BYTES: usize = 200;
const PLANES_PER_COLUMN: usize = 3;
const PLANES: usize = (Column::Rest as usize + 1) * PLANES_PER_COLUMN;

/// In the order in which they are stored.
#[derive(Clone, Copy)]
pub enum Column {
    /// Each event's tag, plus `SAME_TIME` if the event has the time of the one before.
    Tag,
    /// The time since the previous event, in the one of these eight that `time_column` chooses.
    QueuedTime,
    IssuedTime,
    CompletedTime,
    SleepTime,
    WakeTime,
    IdleTime,
    BusyTime,
    OtherTime,
    /// A new request's slot plus 1. 0 takes the top of a stack of slots, which the end of each
    /// request pushes and each new request pops.
    Slot,
    /// The number of the request's template, from 1. 0 means that a new template is in `Rest`.
    RequestTemplate,
    /// The sector, as the difference in 4 KiB pages from the end of the template's last request.
    Page,
    /// The low three bits of the sector.
    SectorInPage,
    /// The request's bytes plus 1, or 0 for those of the template's last request.
    Bytes,
    /// Which request is issued: 1 plus the difference from the last one, with requests numbered
    /// in the order of their first mention. 0 means that its slot is in `Rest`.
    Issued,
    /// Which request ends, in the same form.
    Ended,
    /// A thread's id plus 1. 0 is the thread that was named last: in this column, as the submitter
    /// of a new request, or as the owner of one that ended.
    Thread,
    /// The reason for a sleep.
    Reason,
    Cpu,
    /// The number of a call's template, in the same form as `RequestTemplate`.
    CallTemplate,
    /// A call's latency, or the time from its start to a sleep within it.
    CallTime,
    CallBytes,
    /// All other fields, in order. An option is 0, or 1 and the value. A list is a count and the
    /// items.
    Rest,
}

/// The bytes break the format's rules.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Malformed;

pub type Parsed<T> = Result<T, Malformed>;

pub fn require(rule: bool) -> Parsed<()> {
    if rule { Ok(()) } else { Err(Malformed) }
}

/// `to - from`, as a number that is small when the two are close.
pub fn difference(from: u64, to: u64) -> u64 {
    let signed = to.wrapping_sub(from) as i64;
    ((signed << 1) ^ (signed >> 63)) as u64
}

/// The inverse of [`difference`].
pub fn apply(from: u64, difference: u64) -> u64 {
    from.wrapping_add((difference >> 1) ^ (difference & 1).wrapping_neg())
}

pub struct ColumnWriter {
    planes: [Vec<u8>; PLANES],
    /// What follows the planes.
    tail: Vec<u8>,
}

impl Default for ColumnWriter {
    fn default() -> Self {
        Self { planes: std::array::from_fn(|_| Vec::new()), tail: Vec::new() }
    }
}

impl ColumnWriter {
    pub fn clear(&mut self) {
        self.planes.iter_mut().chain([&mut self.tail]).for_each(Vec::clear);
    }

    #[inline]
    pub fn put(&mut self, column: Column, mut number: u64) {
        let mut plane = column as usize * PLANES_PER_COLUMN;
        let last = plane + PLANES_PER_COLUMN - 1;
        while number >= 0x80 {
            self.planes[plane].push(number as u8 | 0x80);
            number >>= 7;
            plane = last.min(plane + 1);
        }
        self.planes[plane].push(number as u8);
    }

    pub fn put_text(&mut self, text: &str) {
        self.put(Column::Rest, text.len() as u64);
        self.planes[PLANES - 1].extend_from_slice(text.as_bytes());
    }

    /// The fields of an event that older readers skip.
    pub fn put_in_tail(&mut self, tag: u8, fields: &[u64]) {
        for &number in [tag.into(), fields.len() as u64].iter().chain(fields) {
            prost::encoding::encode_varint(number, &mut self.tail);
        }
    }

    /// The size of [`Column::Rest`] and the tail. Only these can grow by much with a single event.
    pub fn rest_bytes(&self) -> usize {
        self.planes[PLANES - PLANES_PER_COLUMN..].iter().chain([&self.tail]).map(Vec::len).sum()
    }

    /// Appends one zstd frame to `out`: the length of each plane, then the planes.
    pub fn compress(&self, out: &mut Vec<u8>) -> io::Result<()> {
        // Creating a context for each section would be a large part of an idle recorder's cost.
        thread_local!(static CONTEXT: RefCell<CCtx<'static>> = RefCell::new(CCtx::create()));
        CONTEXT.with_borrow_mut(|context| self.compress_with(context, out))
    }

    fn compress_with(&self, context: &mut CCtx<'static>, out: &mut Vec<u8>) -> io::Result<()> {
        let lengths: Vec<u8> =
            self.planes.iter().flat_map(|plane| (plane.len() as u32).to_le_bytes()).collect();
        let size =
            lengths.len() + self.tail.len() + self.planes.iter().map(Vec::len).sum::<usize>();
        let mut frame = zstd::Encoder::with_context(out, context);
        frame.set_parameter(CParameter::CompressionLevel(1))?;
        frame.set_pledged_src_size(Some(size as u64))?;
        // In noisy planes, short matches are accidental, and cost more than the bytes they replace.
        frame.set_parameter(CParameter::MinMatch(7))?;
        frame.write_all(&lengths)?;
        for plane in self.planes.iter().chain([&self.tail]) {
            let own_block = plane.len() >= OWN_BLOCK_BYTES;
            if own_block {
                frame.flush()?;
            }
            frame.write_all(plane)?;
            if own_block {
                frame.flush()?;
            }
        }
        frame.finish().map(drop)
    }
}

pub fn expand(frame: &[u8]) -> Parsed<Vec<u8>> {
    let size = zstd::zstd_safe::get_frame_content_size(frame).ok().flatten().ok_or(Malformed)?;
    require(size <= MAX_SECTION_BYTES as u64)?;
    zstd::bulk::decompress(frame, size as usize).map_err(|_| Malformed)
}

pub struct ColumnReader<'a> {
    planes: [&'a [u8]; PLANES],
    tail: &'a [u8],
}

impl<'a> ColumnReader<'a> {
    /// Takes what [`expand`] gives.
    pub fn new(section: &'a [u8]) -> Parsed<Self> {
        let (lengths, mut rest) = section.split_at_checked(PLANES * 4).ok_or(Malformed)?;
        let mut planes = [&[][..]; PLANES];
        for (plane, length) in planes.iter_mut().zip(lengths.as_chunks().0) {
            *plane = rest.split_off(..u32::from_le_bytes(*length) as usize).ok_or(Malformed)?;
        }
        Ok(Self { planes, tail: rest })
    }

    /// The fields of the next event with this tag. Fields before them belong to unknown events, and
    /// are skipped.
    pub fn get_from_tail(&mut self, tag: u8, most: usize) -> Parsed<Vec<u64>> {
        let mut next = || prost::encoding::decode_varint(&mut self.tail).map_err(|_| Malformed);
        loop {
            let (found, count) = (next()?, next()?);
            if found == u64::from(tag) {
                require(count <= most as u64)?;
                return (0..count).map(|_| next()).collect();
            }
            (0..count).try_for_each(|_| next().map(drop))?;
        }
    }

    #[inline(always)]
    pub fn get(&mut self, column: Column) -> Parsed<u64> {
        let first = column as usize * PLANES_PER_COLUMN;
        let mut number = 0;
        for position in 0..10 {
            let plane = &mut self.planes[first + position.min(PLANES_PER_COLUMN - 1)];
            let byte = *plane.split_off_first().ok_or(Malformed)?;
            number |= u64::from(byte & 0x7f) << (7 * position);
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(Malformed)
    }

    pub fn get_text(&mut self) -> Parsed<&'a str> {
        let length = narrow(self.get(Column::Rest)?)?;
        let bytes = self.planes[PLANES - 1].split_off(..length).ok_or(Malformed)?;
        str::from_utf8(bytes).map_err(|_| Malformed)
    }

    /// Every event has one byte of [`Column::Tag`].
    pub fn events(&self) -> usize {
        self.planes[0].len()
    }

    pub fn is_empty(&self) -> bool {
        self.planes.iter().all(|plane| plane.is_empty())
    }
}

pub fn narrow<T: TryFrom<u64>>(number: u64) -> Parsed<T> {
    T::try_from(number).map_err(|_| Malformed)
}
