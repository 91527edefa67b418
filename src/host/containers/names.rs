//! Reads containers' names from the files of Docker, podman, the kubelet, containerd and CRI-O.
//!
//! Some of those files hold a container's environment too. Only the fields with its name are kept.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::model::cgroups;

const LARGEST_FILE: u64 = 64 << 20;
const LONGEST_NAME: usize = 253;
/// The kubelet cuts the name of a log to this length, before it adds `.log`.
const LOG_NAME_BYTES: usize = 251;

const STORES: [&str; 3] =
    ["/var/lib/docker", "/var/lib/containers/storage", "/run/containers/storage"];
const USER_STORES: [&str; 2] = [".local/share/docker", ".local/share/containers/storage"];
const PODMAN_DRIVERS: [&str; 4] = ["overlay", "vfs", "btrfs", "zfs"];
/// The folders of a store under which it mounts its containers' overlays.
const OVERLAY_FOLDERS: [&str; 3] = ["overlay2", "overlay", "rootfs"];

#[derive(Deserialize)]
struct DockerDaemon {
    #[serde(rename = "data-root")]
    data_root: PathBuf,
}

#[derive(Deserialize)]
struct DockerContainer {
    #[serde(rename = "Name")]
    name: String,
}

#[derive(Deserialize)]
struct PodmanContainer {
    id: String,
    #[serde(default)]
    names: Vec<String>,
}

#[derive(Deserialize)]
struct Bundle {
    annotations: Annotations,
}

/// Each field has containerd's name, and CRI-O's as an alias.
#[derive(Deserialize)]
struct Annotations {
    #[serde(rename = "io.kubernetes.cri.sandbox-namespace", alias = "io.kubernetes.pod.namespace")]
    namespace: String,
    #[serde(rename = "io.kubernetes.cri.sandbox-name", alias = "io.kubernetes.pod.name")]
    pod: String,
    #[serde(rename = "io.kubernetes.cri.container-name", alias = "io.kubernetes.container.name")]
    container: String,
}

/// Where a runtime keeps its containers, and the user whom its files must belong to, if any.
type Store = (PathBuf, Option<u32>);

/// One round of lookups, which reads each list once.
pub struct Files<'a> {
    /// Stands for `/`.
    root: &'a Path,
    home: &'a dyn Fn(u32) -> Option<PathBuf>,
    stores: BTreeSet<PathBuf>,
    podman: BTreeMap<Store, Vec<PodmanContainer>>,
    logs: Option<Vec<String>>,
}

impl<'a> Files<'a> {
    /// `overlays` are the host's overlay mount points, which reveal a store that was moved.
    pub fn new<'p>(
        root: &'a Path,
        overlays: impl Iterator<Item = &'p Path>,
        home: &'a dyn Fn(u32) -> Option<PathBuf>,
    ) -> Self {
        let (stores, podman, logs) = Default::default();
        let mut files = Self { root, home, stores, podman, logs };
        let daemon = files.read::<DockerDaemon>(Path::new("/etc/docker/daemon.json"), None);
        let in_use = overlays.filter_map(|point| {
            let folder = point.ancestors().nth(2)?;
            folder.parent().filter(|_| OVERLAY_FOLDERS.iter().any(|name| folder.ends_with(name)))
        });
        files.stores.extend(STORES.map(Path::new).into_iter().chain(in_use).map(PathBuf::from));
        files.stores.extend(daemon.map(|daemon| daemon.data_root));
        files
    }

    pub fn name(&mut self, cgroup: &str) -> Option<String> {
        let id = cgroups::container_id(cgroup)?;
        // A user chooses the ids in their own cgroups, so those get only that user's names.
        let stores = match cgroups::user(cgroup) {
            Some(uid @ 1..) => {
                let home = (self.home)(uid)?;
                Vec::from(USER_STORES.map(|store| (home.join(store), Some(uid))))
            }
            _ if cgroup.contains("kubepods") => return self.in_logs(id).or(self.in_bundle(id)),
            _ => self.stores.iter().map(|store| (store.clone(), None)).collect(),
        };
        let mut in_store = |store| self.in_docker(&store, id).or_else(|| self.in_podman(store, id));
        stores.into_iter().find_map(&mut in_store).filter(|name| is_plain(name))
    }

    fn in_docker(&self, (folder, owner): &Store, id: &str) -> Option<String> {
        let file = folder.join(format!("containers/{id}/config.v2.json"));
        Some(self.read::<DockerContainer>(&file, *owner)?.name.strip_prefix('/')?.into())
    }

    fn in_podman(&mut self, store: Store, id: &str) -> Option<String> {
        if !self.podman.contains_key(&store) {
            let lists = PODMAN_DRIVERS.iter().flat_map(|driver| {
                ["", "volatile-"].map(|kind| format!("{driver}-containers/{kind}containers.json"))
            });
            let lists = lists.filter_map(|list| self.read::<Vec<_>>(&store.0.join(list), store.1));
            let all = lists.flatten().collect();
            self.podman.insert(store.clone(), all);
        }
        self.podman[&store].iter().find(|container| container.id == id)?.names.first().cloned()
    }

    /// The kubelet has a link named `POD_NAMESPACE_CONTAINER-ID.log` for each container. Only the
    /// links' names are read.
    fn in_logs(&mut self, id: &str) -> Option<String> {
        let logs = self.logs.get_or_insert_with(|| {
            let entries = fs::read_dir(self.root.join("var/log/containers")).into_iter().flatten();
            entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect()
        });
        logs.iter().find_map(|log| {
            let stem = log.strip_suffix(".log")?;
            let (names, its_id) = stem.rsplit_once('-')?;
            let is_cut = stem.len() == LOG_NAME_BYTES && its_id.len() >= cgroups::SHORT_ID_DIGITS;
            if its_id != id && !(is_cut && id.starts_with(its_id)) {
                return None;
            }
            let [pod, namespace, container] = Vec::from_iter(names.split('_')).try_into().ok()?;
            in_pod([namespace, pod, container])
        })
    }

    fn in_bundle(&self, id: &str) -> Option<String> {
        let bundles = [
            format!("/run/containerd/io.containerd.runtime.v2.task/k8s.io/{id}/config.json"),
            format!("/run/containers/storage/overlay-containers/{id}/userdata/config.json"),
        ];
        let bundle = bundles.iter().find_map(|file| self.read::<Bundle>(Path::new(file), None))?;
        let Annotations { namespace, pod, container } = &bundle.annotations;
        in_pod([namespace, pod, container])
    }

    /// Reads only a regular file that belongs to `owner`. A user could replace a file of theirs
    /// with anything: a pipe, a device, or a link to another's file.
    fn read<T: DeserializeOwned>(&self, path: &Path, owner: Option<u32>) -> Option<T> {
        let path = self.root.join(path.strip_prefix("/").ok()?);
        let is_fit = |it: fs::Metadata| it.is_file() && owner.is_none_or(|uid| it.uid() == uid);
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY | libc::O_NOFOLLOW;
        fs::metadata(&path).is_ok_and(is_fit).then_some(())?;
        let file = File::options().read(true).custom_flags(flags).open(path).ok()?;
        file.metadata().is_ok_and(is_fit).then_some(())?;
        serde_json::from_reader(BufReader::new(file.take(LARGEST_FILE))).ok()
    }
}

fn in_pod(names: [&str; 3]) -> Option<String> {
    names.into_iter().all(is_plain).then(|| names.join("/"))
}

/// Every runtime's names pass this test, and no name that passes can be taken for an option or a
/// path.
fn is_plain(name: &str) -> bool {
    name.len() <= LONGEST_NAME
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}
