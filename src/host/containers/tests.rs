//! Names from made-up files, and volumes from made-up tables of mounts.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::names::Files;
use super::volumes;
use crate::host::mount_table::MountTable;

struct Host(TempDir);

fn id(digit: char) -> String {
    digit.to_string().repeat(64)
}

impl Host {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn place(&self, path: &str) -> PathBuf {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, path: &str, content: Value) {
        fs::write(self.place(path), content.to_string()).unwrap();
    }

    fn docker(&self, store: &str, digit: char, name: &str) {
        let config = json!({ "Config": { "Env": ["KEY=secret"] }, "Name": name });
        self.write(&format!("{store}/containers/{}/config.v2.json", id(digit)), config);
    }

    fn name(&self, cgroup: &str) -> Option<String> {
        let overlays = ["/big/docker/overlay2/f00/merged", "/big/pods/overlay/f00/merged"];
        let home = |_| Some("/home/ann".into());
        Files::new(self.0.path(), overlays.map(Path::new).into_iter(), &home).name(cgroup)
    }
}

#[test]
fn docker_is_found_wherever_its_data_is() {
    let host = Host::new();
    host.write("etc/docker/daemon.json", json!({ "data-root": "/moved", "debug": true }));
    let stores = [("var/lib/docker", 'a'), ("moved", 'b'), ("big/docker", 'c')];
    for (store, digit) in stores {
        host.docker(store, digit, &format!("/shop-{digit}"));
        for cgroup in ["/system.slice/docker-ID.scope", "/docker/ID"] {
            assert_eq!(host.name(&cgroup.replace("ID", &id(digit))), Some(format!("shop-{digit}")));
        }
    }
    assert_eq!(host.name(&format!("/docker/{}", id('d'))), None);
}

#[test]
fn podman_is_found_in_each_of_its_lists() {
    let host = Host::new();
    for (list, digit) in [
        ("var/lib/containers/storage/overlay-containers/containers.json", 'a'),
        ("var/lib/containers/storage/overlay-containers/volatile-containers.json", 'b'),
        ("var/lib/containers/storage/btrfs-containers/containers.json", 'c'),
        ("big/pods/overlay-containers/containers.json", 'd'),
    ] {
        let name = format!("batch_{digit}");
        host.write(list, json!([{ "id": id('0') }, { "id": id(digit), "names": [name] }]));
        assert_eq!(host.name(&format!("/machine.slice/libpod-{}.scope", id(digit))), Some(name));
    }
    assert_eq!(host.name(&format!("/machine.slice/libpod-{}.scope", id('0'))), None);
}

#[test]
fn a_users_cgroups_get_names_from_that_users_own_files_alone() {
    let host = Host::new();
    let list = "home/ann/.local/share/containers/storage/overlay-containers/containers.json";
    host.write(list, json!([{ "id": id('a'), "names": ["mine"] }]));
    host.docker("var/lib/docker", 'b', "/roots");
    let list = host.place(list);
    if list.metadata().unwrap().uid() == 0 {
        chown(&list, Some(1000), None).unwrap();
    }
    let uid = list.metadata().unwrap().uid();
    let cgroup = |uid: u32, digit| {
        format!("/user.slice/user-{uid}.slice/user@{uid}.service/libpod-{}.scope", id(digit))
    };
    assert_eq!(host.name(&cgroup(uid, 'a')).as_deref(), Some("mine"));
    assert_eq!(host.name(&cgroup(uid + 1, 'a')), None);
    assert_eq!(host.name(&cgroup(uid, 'b')), None);
    assert_eq!(host.name(&format!("/machine.slice/libpod-{}.scope", id('a'))), None);
}

#[test]
fn a_pods_container_is_named_by_its_log_or_else_by_its_bundle() {
    let host = Host::new();
    let log = |stem: &str| {
        let link = host.place(&format!("var/log/containers/{stem:.251}.log"));
        symlink("/var/log/pods/gone", link).unwrap();
    };
    let (long, longer) = ("p".repeat(220), "p".repeat(235));
    log(&format!("db-0_prod_log-shipper-{}", id('a')));
    log(&format!("{long}_prod_app-{}", id('b')));
    log(&format!("{longer}_prod_app-{}", id('c')));
    host.write(
        &format!("run/containerd/io.containerd.runtime.v2.task/k8s.io/{}/config.json", id('d')),
        json!({ "annotations": {
            "io.kubernetes.cri.sandbox-namespace": "prod",
            "io.kubernetes.cri.sandbox-name": "web-1",
            "io.kubernetes.cri.container-name": "nginx",
        } }),
    );
    host.write(
        &format!("run/containers/storage/overlay-containers/{}/userdata/config.json", id('e')),
        json!({ "annotations": {
            "io.kubernetes.pod.namespace": "test",
            "io.kubernetes.pod.name": "web-2",
            "io.kubernetes.container.name": "nginx",
        } }),
    );
    for (digit, name) in [
        ('a', Some("prod/db-0/log-shipper")),
        ('b', Some(&*format!("prod/{long}/app"))),
        // Too little of its id is left to be sure.
        ('c', None),
        ('d', Some("prod/web-1/nginx")),
        ('e', Some("test/web-2/nginx")),
    ] {
        let cgroup = format!("/kubepods/burstable/pod12-34/{}", id(digit));
        assert_eq!(host.name(&cgroup).as_deref(), name, "{digit}");
    }
}

#[test]
fn a_file_that_no_runtime_wrote_gives_no_name() {
    let (host, cgroup) = (Host::new(), format!("/docker/{}", id('a')));
    for name in ["/", "/--all", "/a b", "/a;b", "/a/b", "/\u{1b}[2J", &format!("/{:0300}", 0)] {
        host.docker("var/lib/docker", 'a', name);
        assert_eq!(host.name(&cgroup), None, "{name}");
    }
    let file = host.place(&format!("var/lib/docker/containers/{}/config.v2.json", id('a')));
    fs::write(&file, r#"{"Name":"/sh"#).unwrap();
    assert_eq!(host.name(&cgroup), None);
    fs::remove_file(&file).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, &file, rustix::fs::Mode::RWXU).unwrap();
    assert_eq!(host.name(&cgroup), None);
}

#[test]
fn volumes_are_the_containers_mounts_that_the_host_has_too() {
    let host = Host::new();
    let table = |mounts: &[&str]| {
        let lines = mounts.iter().map(|mount| format!("2 1 {mount} rw - ext4 none rw\n"));
        let file = host.place("mountinfo");
        fs::write(&file, String::from_iter(lines)).unwrap();
        MountTable::read(file.to_str().unwrap()).unwrap()
    };
    let outside = table(&["8:1 / /", "8:2 / /srv", "0:5 / /dev"]);
    let inside = table(&["0:50 / /", "8:2 /shop /data", "0:5 /null /proc/kcore", "0:51 / /tmp"]);
    let found = volumes::between(&outside, &inside);
    let found = Vec::from_iter(found.iter().map(|volume| (&*volume.on_host, &*volume.inside)));
    assert_eq!(found, [("/srv/shop", "/data")]);
    let starting = table(&["8:1 / /", "8:2 /shop /var/lib/store/merged/data"]);
    assert_eq!(volumes::between(&outside, &starting), []);
}
