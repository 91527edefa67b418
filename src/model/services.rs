//! The display names of cgroups, and the paths by which a container knows its files.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Name, cgroups};

/// What the host says of a container, beyond the id in its cgroup's path.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Container {
    /// The container's cgroup, as [`cgroups::of_container`] gives it. The container's id would not
    /// do as a key: any user can make a cgroup named with the id of someone else's container.
    pub cgroup: Name,
    /// Its runtime's name for it, or `namespace/pod/container`.
    pub name: Option<Name>,
    pub volumes: Vec<Volume>,
}

impl Container {
    pub fn is_blank(&self) -> bool {
        self.name.is_none() && self.volumes.is_empty()
    }
}

/// A folder or a file of the host's, and where a container has it mounted.
#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    pub on_host: Name,
    pub inside: Name,
}

/// The known containers, by cgroup.
#[derive(Default)]
pub struct Services(BTreeMap<Name, Arc<Container>>);

impl Services {
    /// Adds or replaces a container. One with no name and no volumes is removed.
    pub fn define(&mut self, container: &Arc<Container>) {
        match container.is_blank() {
            true => self.0.remove(&container.cgroup),
            false => self.0.insert(container.cgroup.clone(), container.clone()),
        };
    }

    /// The container that a cgroup lies in.
    pub fn container(&self, cgroup: &str) -> Option<&Arc<Container>> {
        self.0.get(cgroups::of_container(cgroup)?)
    }

    /// The name of the container that a cgroup lies in, or its short id, or else the unit's name. A
    /// pod's own cgroup is `namespace/pod`.
    pub fn name(&self, cgroup: &str) -> Option<Name> {
        let service = cgroups::service(cgroup)?;
        let given = self.0.get(service).and_then(|container| container.name.clone());
        let in_path = || cgroups::container(service).or(cgroups::unit(service));
        given.or_else(|| in_path().or_else(|| self.pod(service)).map(Name::from))
    }

    fn pod(&self, cgroup: &str) -> Option<&str> {
        let parent = format!("{cgroup}/");
        let later = self.0.range::<str, _>((Bound::Included(&*parent), Bound::Unbounded));
        let below =
            later.map_while(|(path, container)| Some((path.strip_prefix(&parent)?, container)));
        let mut children = below.filter(|(rest, _)| !rest.contains('/'));
        children.find_map(|(_, container)| Some(container.name.as_ref()?.rsplit_once('/')?.0))
    }

    /// A cgroup in a sentence: `shop`, `db.service/workers`, or else its path.
    pub fn label(&self, cgroup: &str) -> String {
        let Some((name, service)) = self.name(cgroup).zip(cgroups::service(cgroup)) else {
            return cgroup.into();
        };
        match &cgroup[service.len()..] {
            // crun puts a container's processes and limits in this child cgroup.
            "/container" if cgroups::container(service).is_some() => name.to_string(),
            below => format!("{name}{below}"),
        }
    }

    /// Translates a path on the host to the path that the processes of `cgroup` see.
    pub fn path_for(&self, cgroup: Option<&str>, path: &Name) -> Name {
        cgroup.and_then(|cgroup| self.path_inside(cgroup, path)).map_or(path.clone(), Name::from)
    }

    fn path_inside(&self, cgroup: &str, path: &str) -> Option<String> {
        cgroups::of_container(cgroup)?;
        let through_volume = || {
            let views = self.container(cgroup)?.volumes.iter().filter_map(|volume| {
                Some((&*volume.inside, Path::new(path).strip_prefix(&*volume.on_host).ok()?))
            });
            views.min_by_key(|(_, rest)| rest.as_os_str().len())
        };
        let (mount, rest) = in_layer(path).map(|rest| ("/", rest)).or_else(through_volume)?;
        let inside: PathBuf = Path::new(mount).iter().chain(rest).collect();
        Some(inside.to_string_lossy().into_owned())
    }
}

/// The part of a path that follows the folder of an image's layer, or of their overlay.
fn in_layer(path: &str) -> Option<&Path> {
    let parts = Vec::from_iter(path.split('/'));
    let is_layer = |window: &[&str; 3]| match *window {
        ["overlay" | "overlay2", id, "diff" | "merged"] => {
            id.len() >= 25 && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
        }
        ["snapshots", number, "fs"] => {
            number.parse::<u64>().is_ok() && path.contains("io.containerd.snapshotter.")
        }
        _ => false,
    };
    let after = parts.array_windows().position(is_layer)? + 3;
    path.splitn(after + 1, '/').nth(after).or(Some("")).map(Path::new)
}

#[cfg(test)]
mod tests {
    use super::*;

    const POD: &str = "/kubepods.slice/kubepods-pod1_2.slice";

    fn scope(parent: &str, runtime: &str, digit: &str) -> String {
        format!("{parent}/{runtime}-{}.scope", digit.repeat(64))
    }

    fn services() -> Services {
        let volume =
            |on_host: &str, inside: &str| Volume { on_host: on_host.into(), inside: inside.into() };
        let volumes = vec![volume("/srv", "/all"), volume("/srv/shop", "/data")];
        let mut services = Services::default();
        for (cgroup, name, volumes) in [
            (scope("/machine.slice", "libpod", "a"), "shop", volumes),
            (scope(POD, "crio", "b"), "prod/db-0/postgres", vec![]),
        ] {
            let container = Container { cgroup: cgroup.into(), name: Some(name.into()), volumes };
            services.define(&container.into());
        }
        services
    }

    #[test]
    fn a_cgroup_goes_by_its_containers_name_its_id_or_its_unit() {
        let (shop, services) = (scope("/machine.slice", "libpod", "a"), services());
        for (cgroup, name, label) in [
            (format!("{shop}/container"), Some("shop"), "shop"),
            (format!("{shop}/workers"), Some("shop"), "shop/workers"),
            (scope(POD, "crio", "b"), Some("prod/db-0/postgres"), "prod/db-0/postgres"),
            (POD.into(), Some("prod/db-0"), "prod/db-0"),
            ("/kubepods.slice".into(), None, "/kubepods.slice"),
            ("/machine.slice".into(), None, "/machine.slice"),
            // Another user's cgroup with the same container id.
            (scope("/user.slice", "libpod", "a"), Some("aaaaaaaaaaaa"), "aaaaaaaaaaaa"),
            ("/system.slice/db.service/a".into(), Some("db.service"), "db.service/a"),
            ("/user.slice/session-3.scope".into(), None, "/user.slice/session-3.scope"),
            ("/".into(), None, "/"),
        ] {
            assert_eq!(
                (services.name(&cgroup).as_deref(), &*services.label(&cgroup)),
                (name, label)
            );
        }
    }

    #[test]
    fn a_blank_container_is_forgotten() {
        let (shop, mut services) = (scope("/machine.slice", "libpod", "a"), services());
        services.define(&Container { cgroup: shop.as_str().into(), ..Container::default() }.into());
        assert_eq!(services.name(&shop).as_deref(), Some("aaaaaaaaaaaa"));
    }

    #[test]
    fn only_a_containers_own_files_get_its_paths() {
        let (shop, services) = (scope("/machine.slice", "libpod", "a"), services());
        let layer = format!("/srv/storage/overlay/{}", "c".repeat(64));
        let snapshot = "/var/lib/containerd/io.containerd.snapshotter.v1.overlayfs/snapshots/7/fs";
        for (path, inside) in [
            (format!("{layer}/diff/data/a"), Some("/data/a")),
            (format!("{layer}/merged"), Some("/")),
            (format!("{snapshot}/etc/passwd"), Some("/etc/passwd")),
            ("/srv/shop/db/wal".into(), Some("/data/db/wal")),
            ("/srv/shop".into(), Some("/data")),
            ("/srv/shopping".into(), Some("/all/shopping")),
            ("/home/snapshots/7/fs/a".into(), None),
            ("/home/overlay/a/diff/b".into(), None),
        ] {
            assert_eq!(services.path_inside(&shop, &path).as_deref(), inside, "{path}");
            assert_eq!(services.path_inside("/system.slice/backup.service", &path), None);
        }
    }
}
