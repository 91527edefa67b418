//! The commands for units and for podman's containers cure, and `undo` takes them back.

use std::fs;

use serde_json::Value;

use super::Systemd;
use crate::common::*;
use crate::devices::*;

/// Two services, `shop` and `batch`, that sleep. Loads join their cgroups.
struct Host {
    systemd: Systemd,
    disk: Null,
    /// The folders of those cgroups.
    shop: String,
    batch: String,
    /// What each command must begin with.
    manager: &'static str,
}

/// The settings of all cgroups that are not the kernel's defaults. Enabling a controller adds none.
fn settings() -> Vec<String> {
    let names = r"io\.max|cpu\.(weight|max)|memory\.(low|high|max|swap\.max)|cgroup\.freeze";
    let files = run(&format!("find /sys/fs/cgroup -regextype egrep -regex .*/({names})"));
    let read = |file| Some(format!("{file}: {}", fs::read_to_string(file).ok()?.trim()));
    let is_default = |it: &String| {
        [": ", ": 0", ": 100", ": max", ": max 100000"].iter().any(|end| it.ends_with(end))
    };
    let mut all = Vec::from_iter(files.lines().filter_map(read).filter(|it| !is_default(it)));
    all.sort();
    all
}

impl Host {
    /// `start` starts a service of that name, and returns the pid of its process.
    fn new(manager: &'static str, start: impl Fn(&Systemd, &str) -> String) -> Self {
        let timing = [("irqmode", 2), ("completion_nsec", 10 * MS), ("hw_queue_depth", 2)];
        let disk = Null::new("nullb0", &timing);
        set("/sys/block/nullb0/queue/scheduler", "mq-deadline");
        set("/sys/block/nullb0/queue/nr_requests", 128);
        // The newest kernels would leave each of the victim's writes until it expires, after 5 s.
        set("/sys/block/nullb0/queue/iosched/write_expire", 50);
        let systemd = Systemd::boot();
        let [shop, batch] = ["shop", "batch"].map(|name| {
            let file = systemd.path(&format!("/proc/{}/cgroup", start(&systemd, name).trim()));
            fs::read_to_string(file).unwrap().trim().replace("0::", "/sys/fs/cgroup")
        });
        Self { systemd, disk, shop, batch, manager }
    }

    /// The disk is opened first, since a container may not.
    fn load(&self, name: &str, cgroup: &str, steps: &str) -> Process {
        let script =
            format!("name {name}; direct /dev/{}; cgroup {cgroup}; {steps}", self.disk.name);
        Process::spawn(&mut self.systemd.command(&format!("exec load '{script}'")))
    }

    /// `trouble` begins while iowatch watches, and lasts while its result does.
    fn prove<T>(&self, kind: &str, options: &str, steps: &str, trouble: impl FnOnce() -> T) {
        let work =
            &|| self.load("victim", &self.shop, steps).succeed().json()[0]["life_ns"].float();
        let watch = self.systemd.watch(&format!("{options} --comm victim"));
        let healthy = work();
        let _trouble = trouble();
        let sick = work();
        let findings = self.systemd.stop(watch).summary["findings"].clone();
        let finding = findings.list().iter().find(|it| it["kind"] == kind);
        let finding = finding.unwrap_or_else(|| panic!("no {kind}: {findings}"));
        self.assert_managed(finding);
        let shell = &|lines: &[String]| drop(self.systemd.shell(&lines.join("\n")));
        Cure { work, times: [healthy, sick], shell, settings: &settings }.prove(finding);
    }

    fn assert_managed(&self, finding: &Value) {
        let commands = lines(&finding["commands"]);
        assert!(commands.iter().all(|it| it.starts_with(self.manager)), "{finding:#}");
    }

    /// The arguments are the commands that raise the weight of `batch`, set a quota on `shop`, set a
    /// limit on its memory, and freeze it.
    fn prove_all(&self, [weigh, quota, memory, freeze]: [&str; 4]) {
        let hog = |steps: &str| Hog(self, self.load("hog", &self.batch, steps));
        for bytes in [4 * KIB, 64 * KIB] {
            let writers = format!("thread; repeat 1000000; write {MIB} {bytes}; end; end;")
                .repeat(12)
                + "join";
            self.prove("neighbour", "", "repeat 40; write 0 4096; sleep 5; end", || hog(&writers));
        }
        let spins = "pin 1; repeat 30; spin 15; sleep 2; end";
        let loops = "pin 1;".to_owned() + &"thread; spin 1000000; end;".repeat(3) + "join";
        self.prove("cpu", "--why", spins, || {
            self.systemd.shell(weigh);
            hog(&loops)
        });

        let disk = Null::next(&[("memory_backed", 1), ("irqmode", 2), ("completion_nsec", 5 * MS)]);
        self.systemd.shell(&format!("mkfs.ext4 -qF /dev/{0}; mount /dev/{0} /srv; load 'direct /srv/data; write 0 {MIB} 12'", disk.name));
        let rereads = "open /srv/data; uncache; repeat 8; read 0 65536 192; end";
        self.prove("memory", "", rereads, || self.systemd.shell(memory));
        self.systemd.shell("umount /srv");
        self.prove("cpu_limit", "--why", spins, || self.systemd.shell(quota));

        let mut victim = self.load("victim", &self.shop, "gate; ticks");
        victim.stdout.find(|_| true);
        victim.send("\n");
        let watch = self.systemd.watch("--comm victim");
        self.systemd.shell(&format!("{freeze}; sleep 1"));
        let finding = &self.systemd.stop(watch).summary["findings"][0];
        self.assert_managed(finding);
        let is_frozen = || {
            fs::read_to_string(format!("{}/cgroup.events", self.shop)).unwrap().contains("frozen 1")
        };
        for (list, expected) in [("commands", false), ("undo", true), ("commands", false)] {
            self.systemd.shell(&lines(&finding[list]).join("\n"));
            assert_eq!(is_frozen(), expected, "after {list}: {finding:#}");
        }
    }
}

/// Its own `Process` would end only nsenter.
struct Hog<'a>(&'a Host, Process);

impl Drop for Hog<'_> {
    fn drop(&mut self) {
        self.0.systemd.interrupt(&self.1);
        wait_until("the hog ends", || !self.1.is_running());
    }
}

#[test]
#[ignore = "systemd takes over the guest"]
fn a_unit_is_changed_by_systemctl() {
    let host = Host::new("systemctl", |systemd, name| {
        systemd.shell(&format!(
            "systemd-run --quiet --unit {name} -p DefaultDependencies=no -p Type=exec sleep infinity
            systemctl show --value --property MainPID {name}"
        ))
    });
    let set = |property| format!("systemctl set-property --runtime shop {property}");
    host.prove_all([
        "systemctl set-property --runtime batch CPUWeight=400",
        &set("CPUQuota=15%"),
        &set("MemoryMax=8M"),
        "systemctl freeze shop",
    ]);
}

#[test]
#[ignore = "systemd takes over the guest"]
fn a_container_is_changed_by_podman() {
    let host = Host::new("podman", |systemd, name| {
        systemd.container(name, "");
        systemd.shell(&format!("podman inspect --format '{{{{.State.Pid}}}}' {name}"))
    });
    host.prove_all([
        "podman update --cpu-shares 10000 batch",
        "podman update --cpus 0.15 shop",
        "podman update --memory 8m shop",
        "podman pause shop",
    ]);
}
