//! iowatch in a real container, which has cgroups and mounts of its own.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::common::*;
use crate::devices::*;

/// podman, for a container that has only iowatch and the host's libraries.
fn podman(root: &Scratch, options: &str, arguments: &str) -> Command {
    let global = format!("--root {0}/store --runroot {0}/run --storage-driver vfs", root.path);
    let global = format!("{global} --runtime crun --cgroup-manager cgroupfs --events-backend none");
    let volumes = format!("-v /usr:/usr:ro -v {IOWATCH}:/iowatch:ro");
    let image = root.file("image");
    if fs::create_dir(&image).is_ok() {
        for folder in ["lib", "lib64"] {
            std::os::unix::fs::symlink(format!("usr/{folder}"), format!("{image}/{folder}"))
                .unwrap();
        }
    }
    let options = format!("--rm --network none --pid host {volumes} {options}");
    command(&format!("podman {global} run {options} --rootfs {image} /iowatch {arguments}"))
}

#[test]
fn neither_its_own_limits_nor_its_own_mounts_are_taken_for_the_hosts() {
    let disk = Null::new("nullb0", &[("memory_backed", 1)]);
    let (fs, root) = (Mount::new(&format!("/dev/{}", disk.name), Fs::Ext4, ""), Scratch::new());
    let (hosts, data) = (fs.file("hosts"), fs.file("data"));
    load(&format!("open {hosts}; direct {data}; write 0 {MIB}; fsync"));
    set("/sys/fs/cgroup/cgroup.subtree_control", "+io +memory");
    let victim = Cgroup::new();
    victim.limit_iops(&disk.name, 5);

    let capabilities = "--cap-add BPF,PERFMON";
    let doctor = Process::spawn(&mut podman(&root, capabilities, "doctor")).wait();
    let row = doctor.stdout.lines().find(|line| line.contains(" Privileges "));
    assert!(row.is_some_and(|row| row.starts_with("no ")), "{doctor:?}");
    assert!(doctor.stdout.contains("seccomp") && doctor.stdout.contains("SYS_ADMIN"), "{doctor:?}");

    let own = format!("--device-read-iops /dev/{}:7777 -v {hosts}:/etc/hosts", disk.name);
    let arguments = format!("--format json --slow 20ms --cgroup {}", victim.path);
    // The second is as the DaemonSet has it.
    for (volume, reads_limits) in [("", false), ("-v /sys/fs/cgroup:/sys/fs/cgroup:ro", true)] {
        let options = format!("{capabilities},SYS_ADMIN {own} {volume}");
        let watch = Watch::spawn(&mut podman(&root, &options, &arguments));
        let reader = load(&format!("{} direct {data}; read 0 4096 6", victim.enter()));
        let run = watch.stop();

        let (stall, everything) = (run.stall(&reader), json!(run.records).to_string());
        let link = &stall["chain"][0];
        assert_eq!(json!([stall["file"], link["cgroup"]]), json!([data, victim.path]), "{stall}");
        assert_eq!(link["limit"].to_string().contains("riops=5"), reads_limits, "{stall}");
        assert!(!everything.contains("iops=7777") && !everything.contains("/etc/hosts"));
    }
}
