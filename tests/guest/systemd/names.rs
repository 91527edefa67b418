//! Real containers go by their names: from the shipped unit, in a live run and in a recording.

use std::fs;

use serde_json::json;

use super::{Systemd, start_container};
use crate::common::*;
use crate::devices::*;

const FILES: usize = 32;

/// A load in a container, which has come to its gate.
fn at_gate(systemd: &Systemd, container: &str, steps: &str) -> Process {
    let script =
        format!("podman exec --interactive {container} load 'name {container}er; {steps}'");
    let mut load = Process::spawn(&mut systemd.command(&script));
    load.stdout.find(|_| true).expect("the load reaches its gate");
    load
}

fn capabilities(systemd: &Systemd, pid: &str) -> u64 {
    let status = fs::read_to_string(systemd.path(&format!("/proc/{pid}/status"))).unwrap();
    let permitted = status.lines().find_map(|line| line.strip_prefix("CapPrm:\t"));
    u64::from_str_radix(permitted.unwrap(), 16).unwrap()
}

#[test]
#[ignore = "systemd takes over the guest"]
fn containers_and_their_files_go_by_their_own_names() {
    let settings = [
        ("size", 128),
        ("memory_backed", 1),
        ("irqmode", 2),
        ("completion_nsec", 10_000_000),
        ("hw_queue_depth", 2),
    ];
    let disk = Null::new("nullb0", &settings);
    set("/sys/block/nullb0/queue/scheduler", "mq-deadline");
    set("/sys/block/nullb0/queue/nr_requests", 128);
    let systemd = Systemd::boot();
    // The store is not where podman has it by default.
    systemd.shell(&format!(
        r#"mkfs.ext4 -qF -b 4096 -J size=4 -E nodiscard,lazy_itable_init=1 /dev/{0} 128M
        mount -o noinit_itable /dev/{0} /srv
        mkdir /srv/jobs
        printf '[storage]\ndriver="overlay"\ngraphroot="/srv/store"\nrunroot="/run/store"\n' \
            >/etc/containers/storage.conf"#,
        disk.name
    ));
    let shop = systemd.container("shop", "--env PASSWORD=hunter2");
    systemd.shell("systemctl start iowatch");
    let by_name = systemd.watch("--cgroup shop");
    let recorder = Watch::spawn(&mut systemd.command("exec iowatch record -o /tmp/run.iow"));
    // This one begins while they watch.
    systemd.container("batch", "--volume /srv/jobs:/out");

    let writers = (0..FILES).map(|file| format!("fork; direct /out/{file}; write 0 16384 40; end"));
    let batch =
        at_gate(&systemd, "batch", &format!("gate; {}", Vec::from_iter(writers).join("; ")));
    // It writes alone at first, and then for as long as the batch takes. The scheduler would let
    // reads go first.
    let writes = |count| format!("repeat {count}; write 0 4096; end");
    let (alone, meanwhile) = (writes(150), writes(100_000));
    let steps = format!("direct /data/db; {alone}; thread; {meanwhile}; end; gate; quit");
    let victim = at_gate(&systemd, "shop", &steps);
    batch.succeed();
    victim.succeed();
    let live = systemd.stop(by_name);
    systemd.interrupt(&recorder.0);
    recorder.0.succeed();

    let replay = |cgroup: &str| {
        let script = format!("iowatch report /tmp/run.iow --format json --cgroup {cgroup}");
        Run::new(Process::spawn(&mut systemd.command(&script)).succeed())
    };
    for run in [live, replay("shop"), replay(&shop[..12])] {
        let finding = row(&run.summary["findings"], "kind", "neighbour");
        let (victim, culprit) = (&finding["victim"], &finding["culprit"]);
        assert_eq!(
            json!([victim["service"], culprit["service"], culprit["path"], culprit["files"]]),
            json!(["shop", "batch", "/out", FILES]),
            "{finding}"
        );
        let (text, evidence) = (finding["text"].text(), finding["evidence"].text());
        assert!(text.starts_with("shop (shoper/") && text.contains(", batch (batcher/"), "{text}");
        assert!(text.contains("writing to /out (32 files)"), "{text}");
        assert!(evidence.contains("(/data/db)"), "{evidence}");
        assert!(run.summary["processes"].list().iter().all(|row| row["service"] == "shop"));
        assert!(!json!(run.records).to_string().contains("hunter2"));
    }

    let metrics = systemd.shell("curl --silent --fail 127.0.0.1:9477/metrics");
    for name in ["shop", "batch"] {
        let is_its = |line: &str| {
            line.starts_with("iowatch_cgroup_info{")
                && line.contains(&format!("service=\"{name}\""))
        };
        assert!(metrics.lines().any(is_its), "{name} in {metrics}");
    }
    // The process that listens has CAP_PERFMON and CAP_BPF, and its child CAP_DAC_READ_SEARCH.
    let pids = fs::read_to_string("/sys/fs/cgroup/system.slice/iowatch.service/cgroup.procs");
    assert_eq!(pids.unwrap().lines().count(), 2);
    let main = systemd.shell("systemctl show --value --property MainPID iowatch");
    let child = systemd.shell(&format!("pgrep --parent {main}"));
    assert_eq!([main, child].map(|pid| capabilities(&systemd, pid.trim())), [3 << 38, 1 << 2]);

    for (script, words) in [
        ("iowatch --cgroup shoq", ["shoq", "the containers are batch and shop"]),
        ("setpriv --reuid 65534 iowatch --cgroup shop", [&shop[..12], "CAP_DAC_READ_SEARCH"]),
    ] {
        let refused = Process::spawn(&mut systemd.command(script)).wait();
        assert_eq!(refused.status.code(), Some(1), "{refused:?}");
        assert!(words.iter().all(|word| refused.stderr.contains(word)), "{refused:?}");
    }
}

#[test]
#[ignore = "systemd takes over the guest"]
fn the_unit_reads_a_rootless_containers_name_in_a_private_home() {
    let systemd = Systemd::boot();
    // With no subordinate ids, podman needs no newuidmap.
    systemd.shell(&format!(
        "useradd --create-home --uid 1234 --key SUB_UID_COUNT=0 --key SUB_GID_COUNT=0 ann
        chmod 700 /home/ann
        systemctl start systemd-logind user@1234
        systemd-run --quiet --wait --pipe --user --machine ann@ --property KillMode=process \
            bash -e < <(echo '{}')
        echo IOWATCH_CGROUP=mine >>/etc/default/iowatch
        systemctl start iowatch",
        start_container("mine", "")
    ));
    // It listens only once it has found that name.
    wait_until("iowatch listens", || {
        systemd.shell("systemctl is-active iowatch || { journalctl -u iowatch >&2; false; }");
        let mut scrape = systemd.command("curl --silent --fail 127.0.0.1:9477/metrics");
        Process::spawn(&mut scrape).wait().stdout.contains("iowatch_")
    });
}
