//! What the host knows of containers: which there are, their names and their volumes.
//!
//! Any of this can wait for a disk.

mod names;
#[cfg(test)]
mod tests;
mod volumes;

use std::path::Path;

use super::cgroups;
use super::mount_table::{self, MountTable};
use crate::model::{self, Name, Volume};

/// The cgroups of the running containers.
pub fn running() -> Vec<Name> {
    let is_container = |path: &String| model::cgroups::of_container(path) == Some(path);
    cgroups::all().into_iter().filter(is_container).map(Name::from).collect()
}

fn host_mounts() -> MountTable {
    MountTable::read(&mount_table::path_of(1)).unwrap_or_default()
}

/// The name of each of these containers, by its cgroup. Most need root or `CAP_DAC_READ_SEARCH`.
pub fn names(containers: &[Name]) -> Vec<Option<Name>> {
    let home = |uid: u32| Some(nix::unistd::User::from_uid(uid.into()).ok()??.dir);
    let mut files = names::Files::new(Path::new("/"), host_mounts().overlays(), &home);
    containers.iter().map(|cgroup| files.name(cgroup).map(Name::from)).collect()
}

/// The volumes of each container; `None` where none are found, as when the process that was
/// examined has yet to enter the container.
pub fn volumes(containers: &[Name]) -> Vec<Option<Vec<Volume>>> {
    let host = host_mounts();
    let of = |cgroup: &Name| {
        let own = MountTable::read(&mount_table::path_of(cgroups::any_process(cgroup)?))?;
        Some(volumes::between(&host, &own)).filter(|volumes| !volumes.is_empty())
    };
    containers.iter().map(of).collect()
}
