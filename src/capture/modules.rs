//! Finds, in the BTF of btrfs, of RAID 5 and 6 and of the device mapper, the fields that the
//! programs read there.

use std::path::Path;

use super::btf::Types;
use super::wire::module_fields;

type Find = fn(&Types, module_fields) -> Option<module_fields>;

/// Each module, a folder that shows that it is loaded or built in, and how to find its fields.
const MODULES: [(&str, &str, Find); 3] = [
    ("btrfs", "/sys/fs/btrfs", btrfs),
    ("raid456", "/sys/module/raid456", parity_raid),
    ("dm_mod", "/sys/class/misc/device-mapper", device_mapper),
];

#[derive(Default)]
pub struct Modules {
    fields: module_fields,
    examined: [bool; MODULES.len()],
}

impl Modules {
    /// All the fields found so far, if a module has appeared since the last call.
    pub fn check(&mut self) -> Option<module_fields> {
        let mut kernel = None;
        for ((name, sign, find), examined) in MODULES.iter().zip(&mut self.examined) {
            if *examined || !Path::new(sign).exists() {
                continue;
            }
            *examined = true;
            let kernel = kernel.get_or_insert_with(|| Types::read("vmlinux", None)).as_ref()?;
            let own = Types::read(name, Some(kernel));
            self.fields = find(own.as_ref().unwrap_or(kernel), self.fields).unwrap_or(self.fields);
        }
        kernel.map(|_| self.fields)
    }
}

fn btrfs(types: &Types, known: module_fields) -> Option<module_fields> {
    let in_bio = |member| types.offset(c"btrfs_bio", member);
    let fields = module_fields {
        btrfs_bio: in_bio(c"bio")?,
        btrfs_end: in_bio(c"end_io")?,
        btrfs_private: in_bio(c"private")?,
        btrfs_context: types.offset(c"btrfs_io_stripe", c"bioc")?,
        btrfs_original: types.offset(c"btrfs_io_context", c"orig_bio")?,
        ..known
    };
    Some(match in_bio(c"inode") {
        Some(btrfs_inode) => module_fields {
            btrfs_inode,
            btrfs_position: in_bio(c"file_offset")?,
            btrfs_vfs_inode: types.offset(c"btrfs_inode", c"vfs_inode")?,
            ..fields
        },
        None => module_fields {
            btrfs_old_direct_bio: types.offset(c"btrfs_dio_private", c"bio")?,
            btrfs_inode: types.offset(c"compressed_bio", c"inode")?,
            btrfs_position: types.offset(c"compressed_bio", c"start")?,
            ..fields
        },
    })
}

fn parity_raid(types: &Types, known: module_fields) -> Option<module_fields> {
    let bits = [c"STRIPE_SYNCING", c"STRIPE_EXPANDING", c"STRIPE_EXPAND_SOURCE"];
    Some(module_fields {
        stripe_state: types.offset(c"stripe_head", c"state")?,
        stripe_syncing: bits
            .iter()
            .map(|bit| 1_u64.checked_shl(types.constant(bit)?))
            .sum::<Option<_>>()?,
        ..known
    })
}

fn device_mapper(types: &Types, known: module_fields) -> Option<module_fields> {
    Some(module_fields { mapped_flags: types.offset(c"mapped_device", c"flags")?, ..known })
}
