//! Steps from a frame to its caller's, by a binary's call-frame information.
//!
//! Addresses here are the binary's own, as it was linked, so that all processes share its tables.
//! Code that no table covers is stepped over by its frame pointer.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use framehop::{
    CacheNative, ExplicitModuleSectionInfo, FrameAddress, MayAllocateDuringUnwind, Module,
    UnwindRegsNative, Unwinder, UnwinderNative,
};
use gimli::UnwindSection;
use object::{Object, ObjectSection, ObjectSegment, ReadCache};

use super::RawStack;

/// Larger unwind sections are not read. Those of the largest real programs are a tenth of this.
const MAX_SECTION_BYTES: u64 = 256 << 20;

type Rules = UnwinderNative<Vec<u8>, MayAllocateDuringUnwind>;

pub enum Step {
    /// The return address, in the process.
    Caller(u64),
    Outermost,
    Lost,
}

#[derive(Clone, Copy)]
pub struct Registers(UnwindRegsNative);

#[cfg(target_arch = "x86_64")]
impl Registers {
    pub fn new(raw: &RawStack) -> Self {
        Self(UnwindRegsNative::new(raw.ip, raw.sp, raw.fp))
    }

    fn set_frame_pointer(&mut self, value: u64) {
        self.0.set_bp(value);
    }
}

#[cfg(target_arch = "aarch64")]
impl Registers {
    pub fn new(raw: &RawStack) -> Self {
        // Pointer authentication signs return addresses in the bits above the 48 in use.
        let mask = framehop::aarch64::PtrAuthMask::from_max_known_address((1 << 48) - 1);
        Self(UnwindRegsNative::new_with_ptr_auth_mask(mask, raw.lr, raw.sp, raw.fp))
    }

    fn set_frame_pointer(&mut self, value: u64) {
        self.0.set_fp(value);
    }
}

/// The default has no tables.
#[derive(Default)]
pub struct UnwindTables {
    /// Each loaded part of the file, and its address.
    segments: Vec<(Range<u64>, u64)>,
    eh_frame: Rules,
    debug_frame: Rules,
    /// A program built without unwind tables has both sections: `.eh_frame` covers only the C
    /// runtime's start-up code, and `.debug_frame` these addresses.
    in_debug_frame: Vec<Range<u64>>,
    cache: CacheNative<MayAllocateDuringUnwind>,
}

impl UnwindTables {
    pub fn read(path: &Path) -> Option<Self> {
        let file = ReadCache::new(File::open(path).ok()?);
        let elf = object::File::parse(&file).ok().filter(|elf| elf.is_64())?;
        let span = |name| {
            let section = elf.section_by_name(name)?;
            Some(section.address()..section.address().checked_add(section.size())?)
        };
        let data = |name| {
            let section = elf.section_by_name(name)?;
            let size = section.compressed_file_range().ok()?.uncompressed_size;
            (size <= MAX_SECTION_BYTES).then(|| section.uncompressed_data().ok())?.map(Vec::from)
        };
        let segments = elf.segments().map(|segment| {
            let (offset, size) = segment.file_range();
            (offset..offset.saturating_add(size), segment.address())
        });
        let mut tables = Self { segments: segments.collect(), ..Self::default() };

        let base_svma = tables.segments.iter().map(|(_, address)| *address).min()?;
        let module = |sections: ExplicitModuleSectionInfo<Vec<u8>>| {
            let sections = ExplicitModuleSectionInfo { base_svma, ..sections };
            Module::new(String::new(), base_svma..u64::MAX, base_svma, sections)
        };
        tables.eh_frame.add_module(module(ExplicitModuleSectionInfo {
            text_svma: span(".text"),
            got_svma: span(".got"),
            eh_frame_svma: span(".eh_frame"),
            eh_frame: data(".eh_frame"),
            eh_frame_hdr_svma: span(".eh_frame_hdr"),
            eh_frame_hdr: data(".eh_frame_hdr"),
            ..Default::default()
        }));
        if let Some(section) = data(".debug_frame") {
            tables.in_debug_frame = covered(&section);
            let sections =
                ExplicitModuleSectionInfo { debug_frame: Some(section), ..Default::default() };
            tables.debug_frame.add_module(module(sections));
        }
        Some(tables)
    }

    /// The address at which a byte of the file was linked.
    pub fn address(&self, offset: u64) -> Option<u64> {
        let (part, address) = self.segments.iter().find(|(part, _)| part.contains(&offset))?;
        address.checked_add(offset - part.start)
    }

    /// `address` lies within the instruction that the frame is executing.
    pub fn step(
        &mut self,
        address: u64,
        innermost: bool,
        registers: &mut Registers,
        raw: &RawStack,
    ) -> Step {
        let in_debug_frame = self.in_debug_frame.iter().any(|code| code.contains(&address));
        let rules = if in_debug_frame { &self.debug_frame } else { &self.eh_frame };
        let frame = FrameAddress::from_return_address(address.wrapping_add(1))
            .filter(|_| !innermost)
            .unwrap_or(FrameAddress::InstructionPointer(address));
        let mut read = |address: u64| word(raw, address).ok_or(());
        let mut unwind = |registers: &mut Registers| {
            rules.unwind_frame(frame, &mut registers.0, &mut self.cache, &mut read)
        };
        let mut probe = *registers;
        match unwind(registers) {
            Ok(Some(caller)) => Step::Caller(caller),
            Ok(None) => {
                // A frame pointer that happens to be zero also reads as the end. The true end
                // does not depend on it.
                probe.set_frame_pointer(1);
                if unwind(&mut probe) == Ok(None) { Step::Outermost } else { Step::Lost }
            }
            Err(_) => Step::Lost,
        }
    }
}

fn word(raw: &RawStack, address: u64) -> Option<u64> {
    let offset = usize::try_from(address.checked_sub(raw.sp)?).ok()?;
    Some(u64::from_ne_bytes(*raw.bytes.get(offset..)?.first_chunk()?))
}

fn covered(debug_frame: &[u8]) -> Vec<Range<u64>> {
    let section = gimli::DebugFrame::new(debug_frame, gimli::LittleEndian);
    let bases = gimli::BaseAddresses::default();
    let mut entries = section.entries(&bases);
    let mut ranges = Vec::new();
    while let Ok(Some(entry)) = entries.next() {
        if let gimli::CieOrFde::Fde(partial) = entry
            && let Ok(function) = partial.parse(gimli::DebugFrame::cie_from_offset)
        {
            ranges.push(function.initial_address()..function.end_address());
        }
    }
    ranges
}
