//! The folders of the cgroup filesystems.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Where the hierarchies that name a thread's cgroup are mounted; the most specific first.
pub const MOUNTS: [&str; 3] = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup/blkio", "/sys/fs/cgroup"];

/// Whether a folder is the top of a hierarchy. In a container the mount is usually the container's
/// own cgroup, whose files say nothing of the cgroups that the host's paths name.
pub fn is_root(mount: &Path) -> bool {
    fs::metadata(mount).is_ok_and(|folder| folder.ino() == 1) && mount.join("cgroup.procs").exists()
}

/// Where a hierarchy of version 1 is mounted, or with `None` that of version 2.
pub fn mount(hierarchy: Option<&str>) -> Option<PathBuf> {
    let is_unified = |mount: &Path| mount.join("cgroup.controllers").exists();
    let folders = hierarchy.map_or(vec!["/sys/fs/cgroup".into(), MOUNTS[0].into()], |name| {
        vec![Path::new("/sys/fs/cgroup").join(name)]
    });
    folders.into_iter().find(|mount| is_root(mount) && is_unified(mount) == hierarchy.is_none())
}

fn roots() -> impl Iterator<Item = &'static Path> {
    MOUNTS.into_iter().map(Path::new).filter(|mount| is_root(mount))
}

pub fn exists(path: &str) -> bool {
    roots().any(|root| root.join(path.trim_start_matches('/')).exists())
}

/// The paths of all cgroups, sorted; none where no whole hierarchy can be seen.
pub fn all() -> Vec<String> {
    let mut all = Vec::from_iter(roots().flat_map(all_under));
    all.sort();
    all.dedup();
    all
}

/// A process in a cgroup or below it.
pub fn any_process(path: &str) -> Option<u32> {
    roots().map(|root| root.join(path.trim_start_matches('/'))).find_map(|top| {
        all_under(&top).iter().find_map(|below| {
            let pids = fs::read_to_string(top.join(&below[1..]).join("cgroup.procs")).ok()?;
            // One that is outside this PID namespace reads as 0.
            pids.lines().filter_map(|pid| pid.parse().ok()).find(|&pid| pid != 0)
        })
    })
}

/// Whether a cgroup is visible from here, and its requests are charged to an ancestor.
pub fn lacks_io_controller(path: &str) -> bool {
    let has = |file: &str| exists(&format!("{path}/{file}"));
    path != "/" && has("cgroup.procs") && !has("io.stat") && !has("blkio.reset_stats")
}

fn all_under(mount: &Path) -> Vec<String> {
    let (mut cgroups, mut unread) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(folder) = unread.pop() {
        let entries = fs::read_dir(mount.join(&folder)).into_iter().flatten().flatten();
        let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        unread.extend(children.map(|child| folder.join(child.file_name())));
        cgroups.push(format!("/{}", folder.to_string_lossy()));
    }
    cgroups
}
