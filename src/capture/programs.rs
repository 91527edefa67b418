//! Loads and attaches the BPF programs. Nothing is pinned, so they go when the process does.

use std::fs::File;
use std::io::{self, Write};
use std::mem::{MaybeUninit, offset_of};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::fence;

use anyhow::{Context, Result, anyhow};
use libbpf_rs::btf::{Btf, BtfType};
use libbpf_rs::skel::{OpenSkel, Skel, SkelBuilder};
use libbpf_rs::{
    AsRawLibbpf, Link, MapCore, MapFlags, OpenObject, Program, ProgramMut, libbpf_sys,
};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Resource, getrlimit};

use super::btf::Types;
use super::kernel_support::{KernelSupport, is_older_than_tested, unsuitable};
use super::load_error::{self, LoadError};
use super::mapped::{Mapped, WORD};
use super::rings::{FEWEST_BITS, Rings};
use super::wire::{
    self, IowatchSkel, IowatchSkelBuilder, OpenIowatchSkel, id_bucket, limit, summed_thread_record,
};
use super::{Options, feature_probe, kernel_functions, syscalls};
use crate::host::namespaces;
use crate::model::{Feature, Kind, LONG_WAIT, Missing};

const SHARED_BYTES: u32 = 2 << 20;
const SHARED_BYTES_WITH_STACKS: u32 = 8 << 20;
/// Rows of totals: a base number, more for each online CPU, and more for each with `--light`.
const TOTALS: (usize, usize, usize) = (8192, 512, 1024);
const MOST_TOTALS: usize = 1 << 17;
/// Entries for summed threads, and for pending requests: for each online CPU, the fewest, and the
/// most.
const TABLE_ENTRIES: (usize, usize, usize) = (1024, 4096, 1 << 16);
/// The switches and requests in a span that are always traced: on the whole machine, and the fewest
/// and the most on one CPU.
const BUDGET: (usize, usize, usize) = (1 << 15, 128, 2048);
/// Attached only while a bio-based device exists; in this order, so that no end is missed.
const BIO_PROGRAMS: [&str; 3] = ["bio_complete", "bio_remap", "bio_start"];

pub struct Programs {
    pub skeleton: IowatchSkel<'static>,
    features: Vec<Feature>,
    links: Vec<Link>,
    bio_links: Vec<Link>,
    id_buckets: Mapped,
    known_files: Mapped,
}

/// What a load depends on, besides its features.
#[derive(Clone, Copy)]
struct LoadPlan<'a> {
    options: &'a Options,
    support: KernelSupport,
    kernel: &'a Types<'a>,
    pid_namespace: Option<u32>,
    /// The size of each possible CPU's ring.
    rings: &'a [u32],
    totals: usize,
    online: usize,
    follow_bios: bool,
}

impl Programs {
    /// Loads and attaches the core, and every wanted feature that the kernel takes.
    pub fn start(
        options: &Options,
        support: KernelSupport,
        online: &[u32],
        follow_bios: bool,
    ) -> Result<(Self, Rings, Missing)> {
        load_error::keep_warnings();
        let cpus =
            libbpf_rs::num_possible_cpus().context("cannot count the CPUs (is /sys mounted?)")?;
        let pid_namespace =
            namespaces::pid().context("cannot read /proc/self (is /proc mounted?)")?;
        let light = options.features.light;
        let (unused, used) = (vec![FEWEST_BITS; cpus], Rings::sizes(cpus, online));
        let rings = if light { &unused } else { &used };
        let totals = TOTALS.0 + online.len() * if light { TOTALS.2 } else { TOTALS.1 };
        let (totals, online) = (totals.next_power_of_two().min(MOST_TOTALS), online.len().max(1));
        let kernel = &Types::read("vmlinux", None).context("cannot read the kernel's BTF")?;
        let mut plan = LoadPlan {
            options,
            support,
            kernel,
            pid_namespace,
            rings,
            totals,
            online,
            follow_bios,
        };
        let all = Feature::ALL.iter().copied();
        let wanted = Vec::from_iter(all.filter(|&feature| options.features.wants(feature)));
        let mut missing = support.lacks(&wanted);
        let (programs, rings) =
            match Self::load(plan, &feature_probe::usable(&wanted, &mut missing)) {
                Ok(programs) => programs,
                Err(_) => {
                    // Nobody reads a trial's rings, so they are small.
                    let mut trial =
                        LoadPlan { rings: &unused, totals: 1, follow_bios: true, ..plan };
                    if let Err(refusal) = Self::load(trial, &[]) {
                        // Helper calls are slower, but need less of the kernel.
                        trial.support.casts = wire::casts::default();
                        Self::load(trial, &[]).map_err(|_| cannot_run(refusal))?;
                    }
                    feature_probe::find_refused(&wanted, &mut missing, |features| {
                        Self::load(trial, features).map(drop).map_err(|refusal| refusal.to_string())
                    });
                    plan.support = trial.support;
                    Self::load(plan, &feature_probe::usable(&wanted, &mut missing))
                        .map_err(cannot_run)?
                }
            };
        Ok((programs, rings, missing))
    }

    fn load(plan: LoadPlan, features: &[Feature]) -> Result<(Self, Rings), LoadError> {
        let LoadPlan { options, support, .. } = plan;
        let light = options.features.light;
        let has = |feature| features.contains(&feature);
        // The skeleton borrows this pointer-sized storage, and itself frees what it points to.
        let storage = Box::leak(Box::new(MaybeUninit::uninit()));
        let (mut open, _types) = open_for(plan.kernel, storage)?;

        let data = open.maps.rodata_data.as_mut();
        let settings = &mut data.ok_or(LoadError::Other("they have no settings".into()))?.settings;
        settings.pid_namespace = plan.pid_namespace.unwrap_or(0);
        settings.slow = options.slow;
        settings.summed_below = options.slow.min(LONG_WAIT);
        settings.light = light.into();
        settings.starts_by_bio = (!support.io_start).into();
        settings.budget = options.budget.unwrap_or(budget(plan.online, options.keeps_events));
        settings.totals = plan.totals as u32;
        let table_entries = (TABLE_ENTRIES.0 * plan.online)
            .next_power_of_two()
            .clamp(TABLE_ENTRIES.1, TABLE_ENTRIES.2) as u32;
        settings.table_entries = table_entries;
        settings.page_shift = rustix::param::page_size().ilog2();
        settings.flush_seq_flag = support.flush_seq_flag;
        settings.switch_has_state = support.switch_state.into();
        settings.casts = support.casts;
        settings.watch_all = (!options.selects_processes).into();
        settings.watch_children = (options.selects_processes && options.children).into();
        settings.with = wire::features {
            partitions: has(Feature::Partitions).into(),
            stacked_devices: has(Feature::StackedDevices).into(),
            origins: has(Feature::Origins).into(),
            page_cache: has(Feature::PageCache).into(),
            writeback: has(Feature::Writeback).into(),
            deferred: has(Feature::Deferred).into(),
            files: has(Feature::Files).into(),
            direct_files: has(Feature::DirectFiles).into(),
            cgroups: has(Feature::Cgroups).into(),
            namespace_ids: has(Feature::NamespaceIds).into(),
            processes: has(Feature::Processes).into(),
            ancestry: has(Feature::Ancestry).into(),
            wait_reasons: has(Feature::WaitReasons).into(),
            wait_sites: has(Feature::WaitSites).into(),
            locks: has(Feature::Locks).into(),
            io_limits: has(Feature::IoLimits).into(),
            memory: has(Feature::Memory).into(),
            async_waits: has(Feature::AsyncWaits).into(),
            earlier_waits: has(Feature::EarlierWaits).into(),
            missed_events: has(Feature::MissedEvents).into(),
            sched: has(Feature::Sched).into(),
            calls: has(Feature::Calls).into(),
            stacks: has(Feature::Stacks).into(),
            why: has(Feature::Why).into(),
            stops: has(Feature::Stops).into(),
            mutexes: has(Feature::Mutexes).into(),
            backpressure: has(Feature::Backpressure).into(),
            replies: has(Feature::Replies).into(),
            sums: has(Feature::Sums).into(),
            unused: Default::default(),
        };
        kernel_functions::fill(settings);
        syscalls::fill(settings);

        open.maps.cpus.set_max_entries(plan.rings.len() as u32)?;
        open.maps.rings.set_max_entries(Rings::slots(plan.rings) as u32)?;
        for map in [&mut open.maps.totals, &mut open.maps.totals_tags] {
            map.set_max_entries(plan.totals as u32 + limit::SPARE_TOTALS.0)?;
        }
        if has(Feature::Sums) {
            open.maps.summed_threads.set_max_entries(table_entries + plan.rings.len() as u32)?;
            open.maps.pending_requests.set_max_entries(table_entries)?;
            let all_threads = table_entries * size_of::<summed_thread_record>() as u32;
            open.maps.late_ring.set_max_entries(all_threads.next_power_of_two())?;
        }
        let shared_bytes =
            if has(Feature::Stacks) { SHARED_BYTES_WITH_STACKS } else { SHARED_BYTES };
        open.maps.shared_ring.set_max_entries(shared_bytes)?;
        if has(Feature::Replies) {
            open.maps.connections.set_max_entries(limit::CONNECTIONS.0)?;
            open.maps.socket_users.set_max_entries(open.maps.thread_notes.max_entries())?;
            open.maps.reply_rows.set_max_entries(limit::REPLY_ROWS.0)?;
        }
        // The core has arrays, hashes and rings itself. A kernel may lack the other kinds of map.
        let reports_bios = has(Feature::Merges) || has(Feature::StackedDevices);
        open.maps.bio_reporter.set_autocreate(reports_bios)?;
        open.maps.calls.set_autocreate(has(Feature::Calls))?;
        let programs = &mut open.progs;
        programs.request_start.set_autoload(!light && support.io_start);
        programs.request_start_by_bio.set_autoload(!light && !support.io_start);
        for program in [
            &mut programs.request_issue,
            &mut programs.request_requeue,
            &mut programs.request_merge,
            &mut programs.task_switch,
            &mut programs.task_wake,
            &mut programs.survey_cpu,
        ] {
            program.set_autoload(!light);
        }
        programs.bio_report.set_autoload(reports_bios);
        programs.merge_behind.set_autoload(has(Feature::Merges));
        programs.merge_before.set_autoload(has(Feature::Merges));
        programs.bio_start.set_autoload(has(Feature::StackedDevices));
        programs.bio_complete.set_autoload(has(Feature::StackedDevices));
        programs.bio_remap.set_autoload(has(Feature::StackedDevices));
        programs.dirty_folio.set_autoload(has(Feature::Writeback) && !support.dirty_pages);
        programs.dirty_page.set_autoload(has(Feature::Writeback) && support.dirty_pages);
        programs.process_fork.set_autoload(has(Feature::Processes));
        programs.survey_tasks.set_autoload(has(Feature::Processes));
        programs.survey_requests.set_autoload(has(Feature::EarlierRequests));
        programs.survey_presence.set_autoload(has(Feature::MissedEvents));
        programs.task_first_wake.set_autoload(has(Feature::Sched));
        programs.call_enter.set_autoload(has(Feature::Calls));
        programs.call_exit.set_autoload(has(Feature::Calls));
        programs.survey_symbol.set_autoload(has(Feature::Stacks) || has(Feature::WaitReasons));
        programs.task_waking.set_autoload(has(Feature::Why));
        programs.signal_sent.set_autoload(has(Feature::Stops));
        programs.survey_mutexes.set_autoload(has(Feature::Mutexes) && has(Feature::EarlierWaits));
        programs.survey_owners.set_autoload(has(Feature::Backpressure));
        for program in [
            &mut programs.data_arrived,
            &mut programs.data_read,
            &mut programs.data_sent,
            &mut programs.survey_connections,
        ] {
            program.set_autoload(has(Feature::Replies));
        }
        for (is_traced, pair) in [
            (true, [&mut programs.reclaim_begin, &mut programs.reclaim_end]),
            (
                support.cgroup_reclaim,
                [&mut programs.cgroup_reclaim_begin, &mut programs.cgroup_reclaim_end],
            ),
            (support.compaction, [&mut programs.compaction_begin, &mut programs.compaction_end]),
        ] {
            pair.into_iter().for_each(|it| it.set_autoload(is_traced && has(Feature::Memory)));
        }

        let skeleton = open.load()?;
        if reports_bios {
            let program = skeleton.progs.bio_report.as_fd().as_raw_fd().to_ne_bytes();
            skeleton.maps.bio_reporter.update(&[0; 4], &program, MapFlags::ANY)?;
        }
        let (id_buckets, known_files) =
            (map_shared(&skeleton.maps.id_buckets)?, map_shared(&skeleton.maps.known_files)?);
        let rings = Rings::new(
            map_shared(&skeleton.maps.rings)?,
            map_shared(&skeleton.maps.cpus)?,
            plan.rings,
        );
        let (features, links, bio_links) = (features.to_vec(), Vec::new(), Vec::new());
        let mut programs = Self { skeleton, features, links, bio_links, id_buckets, known_files };
        programs.follow_bios(plan.follow_bios)?;
        let others = programs.tracepoints().filter(|program| !is_for_bios(program));
        programs.links = others.map(|program| program.attach()).collect::<Result<_, _>>()?;
        Ok((programs, rings))
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    fn tracepoints(&self) -> impl Iterator<Item = ProgramMut<'_>> {
        let programs = self.skeleton.object().progs_mut();
        programs.filter(|program| {
            program.autoload()
                && program.name() != "bio_report"
                && program.section().as_encoded_bytes().starts_with(b"tp_btf/")
        })
    }

    pub fn follow_bios(&mut self, follow: bool) -> Result<(), LoadError> {
        if !follow {
            self.bio_links.clear();
        } else if self.bio_links.is_empty() {
            let named = |&name| self.tracepoints().find(|program| program.name() == name);
            let links = BIO_PROGRAMS.iter().filter_map(named).map(|program| program.attach());
            self.bio_links = links.collect::<Result<_, _>>()?;
        }
        Ok(())
    }

    /// Runs that the kernel has skipped, because the program was already running on that CPU.
    pub fn skipped_runs(&self) -> u64 {
        let skipped = |program: ProgramMut| {
            let mut info = libbpf_sys::bpf_prog_info::default();
            let mut length = size_of_val(&info) as u32;
            // SAFETY: `info` is writable for `length` bytes, and its pointers to further buffers are null.
            unsafe {
                libbpf_sys::bpf_prog_get_info_by_fd(
                    program.as_fd().as_raw_fd(),
                    &mut info,
                    &mut length,
                )
            };
            info.recursion_misses
        };
        self.tracepoints().map(skipped).sum()
    }

    pub fn set_schedule(&mut self, schedule: wire::schedule) {
        if let Some(data) = &mut self.skeleton.maps.bss_data {
            // The programs take a nonzero interval to mean that the other fields are set.
            data.schedule = wire::schedule { interval: 0, ..schedule };
            fence(Release);
            data.schedule.interval = schedule.interval;
        }
    }

    pub fn set_module_fields(&mut self, fields: wire::module_fields) {
        if let Some(data) = &mut self.skeleton.maps.bss_data {
            data.module_fields =
                wire::module_fields { btrfs_bio: data.module_fields.btrfs_bio, ..fields };
            fence(Release);
            data.module_fields.btrfs_bio = fields.btrfs_bio;
        }
    }

    /// Sets whether a process's calls and stacks are taken, and those of its future children.
    pub fn watch(&self, tgid: u32, watched: bool) {
        let bits = limit::BUCKET_BITS.0;
        let (index, bit) = (tgid as usize & ((1 << bits) - 1), tgid >> bits);
        let word = (index * size_of::<id_bucket>() + offset_of!(id_bucket, watched)) / WORD
            + (bit as usize >> 6 & 1);
        let (word, mask) = (&self.id_buckets.words()[word], 1 << (bit & 63));
        if watched {
            word.fetch_or(mask, Relaxed);
        } else {
            word.fetch_and(!mask, Relaxed);
        }
    }

    /// Makes the programs announce each file again when it is next used.
    pub fn forget_files(&self) {
        self.known_files.words().iter().for_each(|stamp| stamp.store(0, Relaxed));
    }
}

/// Opens the object, to be relocated against only the kernel types that it names. Those are in the
/// returned file, which must stay open until the object is loaded.
fn open_for(
    kernel: &Types,
    storage: &'static mut MaybeUninit<OpenObject>,
) -> Result<(OpenIowatchSkel<'static>, File), LoadError> {
    let failed = |error| LoadError::Other(format!("cannot prepare the kernel's types: {error}"));
    let file = memfd_create("types", MemfdFlags::CLOEXEC).map_err(io::Error::from);
    let mut file = File::from(file.map_err(failed)?);
    let mut builder = IowatchSkelBuilder::default();
    // RLIMIT_FSIZE applies to a memfd too, so under any such limit the whole BTF is used.
    if getrlimit(Resource::Fsize).current.is_some() {
        return Ok((builder.open(storage)?, file));
    }
    builder.obj_builder.btf_custom_path(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    let open = builder.open(storage)?;
    // SAFETY: the object lives as long as `open`.
    let own = Btf::from_bpf_object(unsafe { open.open_object().as_libbpf_object().as_ref() })?;
    let names = own.iter().flat_map(|own| own.type_by_kind::<BtfType>());
    let names = names.filter_map(|it| Some(it.name()?.to_str()?.split("___").next()?.as_bytes()));
    let types = kernel.excerpt(&names.collect()).ok_or(io::ErrorKind::InvalidData.into());
    types.and_then(|types| file.write_all(&types)).map_err(failed)?;
    drop(own);
    Ok((open, file))
}

/// The budget of traced events for each CPU and span, on a machine with this many CPUs.
pub fn budget(cpus: usize, keeps_events: bool) -> u32 {
    let most = if keeps_events { BUDGET.2 / 4 } else { BUDGET.2 };
    (BUDGET.0 / cpus).clamp(BUDGET.1, most) as u32
}

fn is_for_bios(program: &Program) -> bool {
    BIO_PROGRAMS.iter().any(|&name| program.name() == name)
}

pub fn map_shared(map: &dyn MapCore) -> Result<Mapped, LoadError> {
    Mapped::of_map(map.as_fd(), map.max_entries() as usize * map.value_size() as usize)
        .map_err(|error| LoadError::Other(format!("cannot map their memory: {error}")))
}

/// The error to show when the kernel refuses even the core programs.
fn cannot_run(refusal: LoadError) -> anyhow::Error {
    match refusal.program() {
        Some(program) => unsuitable(format_args!("the program {program} cannot load: {refusal}")),
        None if matches!(refusal, LoadError::Other(_)) && is_older_than_tested() => {
            unsuitable(refusal)
        }
        None => anyhow!(refusal),
    }
}
