//! What the running kernel offers, from its BTF and never from its version number.

use std::fmt::{self, Display};
use std::{fs, io};

use anyhow::{Context, Result, bail};
use libbpf_rs::btf::types::{Enum, Func, FuncProto, Ptr, Struct, Typedef};
use libbpf_rs::btf::{Btf, ReferencesType};
use procfs::KernelVersion;
use rustix::thread::{CapabilitySet, capabilities};

use super::wire::casts;
use crate::model::{Absence, Feature, Missing};

const BTF: &str = "/sys/kernel/btf/vmlinux";
/// The oldest kernel that is tested.
const OLDEST: (u8, u8) = (6, 1);
/// The bit of RQF_FLUSH_SEQ while it was a macro, and so absent from BTF.
const OLD_FLUSH_SEQ_BIT: i64 = 4;

#[derive(Clone, Copy, Debug)]
pub struct KernelSupport {
    /// `block_io_start` exists. Without it a request is known by its first bio until it is issued.
    pub io_start: bool,
    /// Dirtied pages are traced as pages, not yet as folios.
    pub dirty_pages: bool,
    /// These two have tracepoints. A kernel can be built without either.
    pub cgroup_reclaim: bool,
    pub compaction: bool,
    /// System calls are traced.
    calls: bool,
    /// The arrival, the reading and the sending of a socket's data are traced.
    sockets: bool,
    /// The kernel can name its functions.
    symbols: bool,
    /// `sched_switch` passes the state that the task left in.
    pub switch_state: bool,
    /// The BTF ids with which programs load from any address, instead of calling a helper.
    pub casts: casts,
    pub flush_seq_flag: u32,
}

/// Why the core cannot run on this kernel.
#[derive(Debug)]
pub struct Unsuitable(String);

impl Display for Unsuitable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unsuitable {}

fn release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

pub fn is_older_than_tested() -> bool {
    KernelVersion::current().is_ok_and(|it| (it.major, it.minor) < OLDEST)
}

fn too_old(cause: impl Display) -> anyhow::Error {
    let ((major, minor), release) = (OLDEST, release());
    let needed = format!("iowatch needs Linux {major}.{minor} or later");
    Unsuitable(format!("Linux {release} is too old: {cause}; {needed}")).into()
}

/// The error for a kernel that has refused the core. Its version only chooses the advice.
pub fn unsuitable(cause: impl Display) -> anyhow::Error {
    if is_older_than_tested() {
        return too_old(cause);
    }
    Unsuitable(format!(
        "cannot run on Linux {}: {cause}. Upgrade iowatch, or boot a kernel from 6.1 to 7.3; if \
         this is the newest iowatch, send this message to its maintainers",
        release(),
    ))
    .into()
}

impl KernelSupport {
    pub fn probe() -> Result<Self> {
        if !fs::metadata(BTF).is_ok_and(|file| file.len() > 0) {
            bail!(
                "this kernel has no BTF ({BTF} is missing); mount /sys, or use a kernel built with CONFIG_DEBUG_INFO_BTF=y"
            );
        }
        let btf = Btf::from_path(BTF)
            .with_context(|| format!("cannot read the kernel's BTF from {BTF}"))?;
        let arguments = |tracepoint: &str| {
            let name: Typedef = btf.type_by_name(&format!("btf_trace_{tracepoint}"))?;
            let pointer = Ptr::try_from(name.referenced_type()).ok()?;
            // The first parameter is the probe's own.
            Some(FuncProto::try_from(pointer.referenced_type()).ok()?.len() - 1)
        };
        let Some(switch_arguments) = arguments("sched_switch") else {
            bail!("this kernel has no tracepoints for BPF; use one built with CONFIG_BPF_EVENTS=y");
        };
        let constant = |wanted: fn(&[u8]) -> bool| {
            btf.type_by_kind().find_map(|flags: Enum| {
                let mut flags = flags.iter();
                Some(
                    flags
                        .find(|flag| flag.name.is_some_and(|name| wanted(name.as_encoded_bytes())))?
                        .value,
                )
            })
        };
        // This helper came in Linux 5.15, as did the sequence numbers that tell disks apart.
        if constant(|name| name == b"BPF_FUNC_task_pt_regs").is_none() {
            return Err(too_old("it lacks the BPF helper task_pt_regs"));
        }
        let flush_seq_bit = match constant(|name| name == b"__RQF_FLUSH_SEQ") {
            Some(bit) => bit,
            None if constant(|name| name.starts_with(b"__RQF_")).is_none() => OLD_FLUSH_SEQ_BIT,
            None => bail!(unsuitable("the program request_complete needs the flag RQF_FLUSH_SEQ")),
        };
        let can_cast = btf.type_by_name::<Func>("bpf_rdonly_cast").is_some();
        let cast_to = |name| {
            let found = can_cast.then(|| btf.type_by_name::<Struct>(name)).flatten();
            found.map_or(0, |it| it.type_id().into())
        };
        Ok(Self {
            io_start: arguments("block_io_start").is_some(),
            dirty_pages: arguments("writeback_dirty_page").is_some(),
            cgroup_reclaim: arguments("mm_vmscan_memcg_reclaim_begin").is_some(),
            compaction: arguments("mm_compaction_begin").is_some(),
            calls: arguments("sys_enter").is_some(),
            sockets: arguments("sk_data_ready").is_some(),
            symbols: btf.type_by_name::<Func>("kallsyms_lookup_name").is_some(),
            switch_state: switch_arguments >= 4,
            casts: casts {
                __kernel_timespec: cast_to("__kernel_timespec"),
                request: cast_to("request"),
                bio: cast_to("bio"),
                task_struct: cast_to("task_struct"),
                pt_regs: cast_to("pt_regs"),
                unused: 0,
            },
            flush_seq_flag: 1 << flush_seq_bit,
        })
    }

    /// The `wanted` features that the kernel is known to lack, without trying them.
    pub fn lacks(&self, wanted: &[Feature]) -> Missing {
        let reason = |feature| match feature {
            Feature::Calls if !self.calls => {
                Some("the kernel was built without CONFIG_FTRACE_SYSCALLS")
            }
            Feature::Origins | Feature::WaitReasons if !self.symbols => {
                Some("the kernel was built without CONFIG_KALLSYMS")
            }
            Feature::Replies if !self.sockets => {
                Some("the kernel lacks the socket tracepoints of Linux 6.3")
            }
            _ => None,
        };
        let absence = |&feature| Some(Absence { feature, reason: reason(feature)?.into() });
        Missing(wanted.iter().filter_map(absence).collect())
    }
}

pub fn check_privileges() -> Result<()> {
    let held = capabilities(None).context("cannot read this process's capabilities")?.effective;
    if !held.contains(CapabilitySet::SYS_ADMIN)
        && !held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON)
    {
        bail!(
            "not permitted to load BPF programs; run it as root (sudo iowatch), or give it CAP_BPF and CAP_PERFMON"
        );
    }
    // SAFETY: there is no such command, and every pointer is null with a size of 0. Newer kernels
    // take five arguments, and have flags from bit 16 of the command.
    unsafe { libc::syscall(libc::SYS_bpf, 0x7fff, 0_usize, 0, 0_usize, 0) };
    let error = io::Error::last_os_error().raw_os_error();
    let is_refused = matches!(error, Some(libc::EPERM | libc::EACCES | libc::ENOSYS));
    let status = || procfs::process::Process::myself()?.status();
    if is_refused && status().is_ok_and(|status| status.seccomp > Some(0)) {
        bail!(
            "not permitted to load BPF programs: a seccomp profile forbids bpf(2). Those of podman, \
             CRI-O, and Docker before 23 allow it only with --cap-add=SYS_ADMIN"
        );
    }
    Ok(())
}
