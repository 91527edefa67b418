//! Refuses what `--light` cannot do. Otherwise the empty result would look like a quiet machine.

use anyhow::{Result, bail, ensure};

use super::args::LiveArgs;
use super::{UsageError, say};
use crate::host::cgroups;
use crate::host::devices::Block;
use crate::model::Filter;
use crate::output::text::words::list;

pub fn check_options(LiveArgs { selection, probes, command, .. }: &LiveArgs) -> Result<()> {
    const BY_CGROUP: &str = "knows each request's cgroup but not its process; use --cgroup, or";
    let needs_more = [
        (probes.why, "--why", "follows no waits;"),
        (probes.exact, "--exact", "sums every short request;"),
        (probes.stacks, "--stacks", "follows no calls;"),
        (probes.calls, "--calls", "follows no calls;"),
        (probes.sched, "--sched", "does not follow the scheduler;"),
        (!selection.pid.is_empty(), "--pid", BY_CGROUP),
        (!selection.comm.is_empty(), "--comm", BY_CGROUP),
        (!command.is_empty(), "a command", BY_CGROUP),
    ];
    if let Some((_, what, why)) = needs_more.into_iter().find(|&(given, ..)| given && probes.light)
    {
        bail!(UsageError(format!("{what} cannot go with --light, which {why} leave out --light")));
    }
    Ok(())
}

/// Checks the selected devices, and the cgroups in `selected`. Also warns of disks that the kernel
/// does not time.
pub fn check_machine(filter: &Filter, selected: &[String]) -> Result<()> {
    let mut disks = Vec::new();
    for name in &filter.devices {
        let Some((disk, partition)) = Block::new(name).disk_and_partition() else { continue };
        if disk.is_bio_based() {
            let below = Vec::from_iter(disk.below().into_iter().map(|it| it.name));
            let instead = match list(below, "and").as_str() {
                "" => String::new(),
                below => format!("select what it lies on ({below}), or "),
            };
            bail!(
                "--light cannot watch {name}, which makes no requests for the kernel to time; {instead}leave out --light"
            );
        }
        ensure!(
            partition == 0 || disk.has_requests(),
            "--light cannot tell the partitions of {0} apart, since it has several paths; select {0}",
            disk.name
        );
        disks.push(disk);
    }
    if let Some(path) = selected.iter().find(|path| cgroups::lacks_io_controller(path)) {
        bail!(
            "--light goes by the I/O controller, which {path} does not have; write +io to its \
             parent's cgroup.subtree_control (systemd: IOAccounting=yes), or leave out --light"
        );
    }
    let disks = if filter.devices.is_empty() { Block::disks() } else { disks };
    let is_untimed = |it: &Block| it.has_requests() && it.sectors() > 0 && !it.has_statistics();
    for disk in disks.into_iter().filter(is_untimed) {
        say(format_args!(
            "warning: the kernel does not time the requests of {0}, so --light only counts them; \
             write 1 to /sys/block/{0}/queue/iostats",
            disk.name
        ));
    }
    Ok(())
}
