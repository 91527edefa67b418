//! Finds the host's folders in a container's table of mounts.

use std::path::Path;

use crate::host::mount_table::{MountTable, path_through};
use crate::model::Volume;

const MOST: usize = 64;
/// Mounts under these folders are kernel interfaces, and store no data.
const INTERFACES: [&str; 3] = ["/proc", "/sys", "/dev"];

pub fn between(host: &MountTable, container: &MountTable) -> Vec<Volume> {
    let root = |table: &MountTable| {
        table.holding(Path::new("/")).map(|(filesystem, mount)| (filesystem, mount.root.clone()))
    };
    // The runtime has not yet moved the process into the container.
    if root(host) == root(container) {
        return Vec::new();
    }
    let mounts =
        container.0.iter().flat_map(|(number, all)| all.iter().map(move |it| (number, it)));
    let stored = mounts.filter(|(_, it)| !INTERFACES.iter().any(|top| it.point.starts_with(top)));
    let mut volumes = Vec::from_iter(stored.filter_map(|(number, mount)| {
        let on_host = path_through(host.0.get(number)?, &mount.root)?;
        Some(Volume { on_host: on_host.to_str()?.into(), inside: mount.point.to_str()?.into() })
    }));
    volumes.sort_by(|one, other| one.inside.cmp(&other.inside));
    volumes.truncate(MOST);
    volumes
}
