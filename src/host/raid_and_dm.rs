//! Reads the type and the state of a RAID array or a device-mapper device.

use std::fs::{self, File};

use rustix::ioctl::{Opcode, Updater, ioctl, opcode};

use super::devices::Block;
use crate::model::Stacking;

/// `struct dm_ioctl` up to its name, the rest of it, and room for the answer.
#[repr(C)]
struct DmIoctl {
    version: [u32; 3],
    size: u32,
    start: u32,
    targets: u32,
    opened: i32,
    flags: u32,
    event: u32,
    padding: u32,
    device: u64,
    names: [u8; 264],
    answer: [u8; 2048],
}

const HEADER: usize = std::mem::offset_of!(DmIoctl, answer);
/// This asks for the targets' status and never for their table, which can contain an encryption
/// key.
const DM_TABLE_STATUS: Opcode = opcode::read_write::<[u8; HEADER]>(0xfd, 12);
/// A pool would otherwise commit its metadata first.
const DM_NOFLUSH_FLAG: u32 = 1 << 11;
/// Where `struct dm_target_spec` has the type; its status follows.
const TYPE: std::ops::Range<usize> = 24..40;

/// Reading a thin pool's state can block while its metadata's disk does. The device mapper needs
/// CAP_SYS_ADMIN.
pub fn read(name: &str) -> Option<Stacking> {
    let block = Block::new(name);
    if block.mapper().is_none() {
        let level = fs::read_to_string(block.folder().join("md/level")).ok()?;
        return Some(Stacking { kind: level.trim().into(), is_full: false });
    }
    let (major, minor) = block.number()?;
    let mut request = DmIoctl {
        version: [4, 0, 0],
        size: size_of::<DmIoctl>() as u32,
        start: HEADER as u32,
        targets: 0,
        opened: 0,
        flags: DM_NOFLUSH_FLAG,
        event: 0,
        padding: 0,
        device: rustix::fs::makedev(major, minor),
        names: [0; _],
        answer: [0; _],
    };
    let control = File::open("/dev/mapper/control").ok()?;
    // SAFETY: `DmIoctl` begins as the kernel's struct does, and the kernel writes at most `size`
    // bytes.
    unsafe { ioctl(&control, Updater::<DM_TABLE_STATUS, _>::new(&mut request)) }.ok()?;
    let first = request.answer.get((request.start as usize).checked_sub(HEADER)?..)?;
    let text = |bytes| std::ffi::CStr::from_bytes_until_nul(bytes).ok()?.to_str().ok();
    let (kind, status) = (text(first.get(TYPE)?)?, text(first.get(TYPE.end..)?)?);
    (!kind.is_empty())
        .then(|| Stacking { kind: kind.into(), is_full: status.contains("out_of_data_space") })
}
