//! The kernel's own NFS server, over loopback: when it is slow, when it does not answer, and when
//! a lock is contended.

use serde_json::{Value, json};

use crate::common::*;
use crate::devices::*;

/// Exports a folder as the root of NFS 4, by telling the kernel what `rpc.mountd` would.
struct Server;

impl Server {
    fn export(folder: &str) -> Self {
        const NEVER: u32 = i32::MAX as u32;
        // It has the id 0, takes any port, and checks no subtree.
        const FLAGS: u32 = 0x2402;
        modprobe("-a nfsd nfsv4");
        run("mount -t nfsd nfsd /proc/fs/nfsd");
        for (cache, line) in [
            ("auth.unix.ip", format!("nfsd 127.0.0.1 {NEVER} here")),
            ("nfsd.export", format!("here {folder} {NEVER} {FLAGS} 0 0 0")),
            ("nfsd.fh", format!("here 1 \\x00000000 {NEVER} {folder}")),
        ] {
            set(&format!("/proc/net/rpc/{cache}/channel"), line + "\n");
        }
        // No file can be opened in the grace period, which is as short as it can be.
        let settings = [
            ("versions", "-3 +4"),
            ("nfsv4gracetime", "10"),
            ("portlist", "tcp 2049"),
            ("threads", "4"),
        ];
        for (file, text) in settings {
            set(&format!("/proc/fs/nfsd/{file}"), format!("{text}\n"));
        }
        Self
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        set("/proc/fs/nfsd/threads", "0\n");
        set("/proc/net/rpc/nfsd.fh/flush", "1\n");
        set("/proc/net/rpc/nfsd.export/flush", "1\n");
        run("umount /proc/fs/nfsd");
    }
}

/// Loopback is down until this is dropped.
struct Outage;

impl Outage {
    fn begin() -> Self {
        run("/run/busybox ip link set lo down");
        Self
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        run("/run/busybox ip link set lo up");
    }
}

#[test]
fn nfs_names_its_mount_and_server_and_tells_slow_from_silent_and_from_a_lock() {
    let disk =
        Null::new("nullb0", &[("memory_backed", 1), ("irqmode", 2), ("completion_nsec", 20 * MS)]);
    let (local, scratch) =
        (Mount::new(&format!("/dev/{}", disk.name), Fs::Ext4, ""), Scratch::new());
    let _server = Server::export(&local.path);
    let remote = Mount::by(|point| {
        run(&format!("mount -i -t nfs4 -o vers=4.2,addr=127.0.0.1,noac localhost:/ {point}"));
    });
    let (file, recording) = (remote.file("data"), scratch.file("recording"));
    let calls = [("early", "stat"), ("earlyfs", "statfs"), ("late", "stat"), ("latefs", "statfs")];
    let mut silent = calls.map(|(name, call)| {
        Load::paused(&format!("name {name}"), &format!("{call} {}", remote.path))
    });

    let outage = Outage::begin();
    for load in &mut silent[..2] {
        load.open_gate();
        let wchan = || std::fs::read_to_string(format!("/proc/{}/wchan", load.pid())).unwrap();
        wait_until("it hangs", || wchan().starts_with("rpc_"));
    }
    let mut watch = Watch::spawn(&mut iowatch(&format!("record -o {recording} --format json")));
    silent[2..].iter_mut().for_each(Load::open_gate);
    std::thread::sleep(ms(1500));
    drop(outage);
    let silent = silent.map(|load| load.finish().remove(0));
    let slow =
        load(&format!("name slow; repeat 12; mkdir {0}; rmdir {0}; end", remote.file("new")));
    let holder = Load::paused(&format!("open {file}; flock"), "");
    let waiter = Load::start(&format!("name waiter; open {file}; flock"));
    watch.next("stall", |it| {
        it["comm"] == "waiter" && it["ongoing"] == true && it["root"] != "remote"
    });
    holder.finish();
    let waiter = waiter.finish().remove(0);
    let run = watch.stop();

    let names = |link: &Value| json!([link["mount"], link["filesystem"], link["address"]]);
    for (report, (_, call)) in silent.iter().zip(calls) {
        let stall = run.stall(report);
        assert_eq!(json!([stall["call"], stall["root"]]), json!([call, "remote"]), "{stall}");
        assert_eq!(names(&stall["chain"][0]), json!([remote.path, "nfs4", "localhost"]), "{stall}");
    }
    let link = run.longest_link(&waiter, "lock");
    assert_eq!(
        json!([link["lock"], link["file"], link["address"]]),
        json!(["flock", file, "localhost"]),
        "{link}"
    );
    let verdict = |report: &Value| {
        let replay =
            &mut iowatch(&format!("report {recording} --format json --pid {}", report["pid"]));
        let replay = Run::new(Process::spawn(replay).succeed());
        let findings = replay.summary["findings"].list().iter();
        let found = findings
            .filter(|it| it["culprit"]["mount"] == remote.path)
            .map(|it| json!([it["kind"], it["detail"], it["culprit"]["address"]]));
        found.into_iter().next().unwrap_or_else(|| panic!("{}", replay.summary["findings"]))
    };
    assert_eq!(verdict(&silent[3]), json!(["remote_fs", "paused", "localhost"]));
    assert_eq!(verdict(&slow), json!(["remote_fs", "slower", "localhost"]));
    assert_eq!(verdict(&waiter), json!(["lock", null, "localhost"]));
}
