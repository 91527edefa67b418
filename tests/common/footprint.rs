//! The kernel objects and memory that a running iowatch uses, according to the kernel.

use std::collections::BTreeSet;
use std::fs;
use std::os::fd::OwnedFd;

use libbpf_rs::{MapCore, MapHandle, Program};

/// The kernel's ids for the BPF objects that a process has open.
#[derive(Debug, Default, PartialEq)]
pub struct Holdings {
    pub programs: BTreeSet<u32>,
    pub maps: BTreeSet<u32>,
    pub links: BTreeSet<u32>,
}

impl Holdings {
    pub fn of(pid: u32) -> Self {
        let mut holdings = Self::default();
        for entry in fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap() {
            // A descriptor can be closed meanwhile.
            let info = fs::read_to_string(entry.unwrap().path()).unwrap_or_default();
            let id = |name| field(&info, name).map(|id| id.parse::<u32>().unwrap());
            holdings.programs.extend(id("prog_id"));
            holdings.maps.extend(id("map_id"));
            holdings.links.extend(id("link_id"));
        }
        holdings
    }

    /// How many of them the kernel still has, whoever holds them. It opens none: some kernels
    /// leak an array of programs that is closed again while they are still clearing it.
    pub fn surviving(&self) -> usize {
        use libbpf_rs::libbpf_sys::{
            bpf_link_get_next_id, bpf_map_get_next_id, bpf_prog_get_next_id,
        };
        let count = |ids: &BTreeSet<u32>, next_id: unsafe extern "C" fn(u32, *mut u32) -> i32| {
            let exists = |&&id: &&u32| {
                let mut next = 0;
                // SAFETY: each of the three only writes an id to `next`.
                unsafe { next_id(id - 1, &mut next) == 0 && next == id }
            };
            ids.iter().filter(exists).count()
        };
        count(&self.programs, bpf_prog_get_next_id)
            + count(&self.maps, bpf_map_get_next_id)
            + count(&self.links, bpf_link_get_next_id)
    }

    #[track_caller]
    pub fn map(&self, name: &str) -> MapHandle {
        let mut maps = self.maps.iter().map(|&id| MapHandle::from_map_id(id).unwrap());
        maps.find(|map| map.name() == name).expect(name)
    }

    /// Keeps its programs in the kernel, though not attached, after it has ended.
    pub fn keep_programs(&self) -> Vec<OwnedFd> {
        self.programs.iter().map(|&id| Program::fd_from_id(id).unwrap()).collect()
    }

    /// The runs of its programs that the kernel has skipped.
    pub fn skipped_runs(&self) -> u64 {
        let programs = libbpf_rs::query::ProgInfoIter::default();
        programs.filter(|it| self.programs.contains(&it.id)).map(|it| it.recursion_misses).sum()
    }
}

/// The resident heap and stacks of a process.
pub fn anonymous_bytes(pid: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    field(&status, "RssAnon").unwrap().trim_end_matches(" kB").parse::<u64>().unwrap() * 1024
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
}
