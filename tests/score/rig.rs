//! All that a trial makes for itself: disks, a filesystem, cgroups and processes. Dropping it
//! removes them.

use std::net::TcpListener;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use fastrand::Rng;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::common::*;
use crate::plan::Plan;
use crate::programs::FUNCTIONS;
use crate::troubles::Storage;

/// The bytes that a disk moves in a second.
pub const BANDWIDTH: u64 = 40 * MIB;
/// Servers and their clients have no privileges, and no System V objects that could outlast them.
const UNPRIVILEGED: &str = "unshare --ipc setpriv --reuid nobody --regid nogroup --clear-groups";

/// Fields are dropped in this order.
pub struct Rig {
    running: Vec<Process>,
    _remote: Option<Mount<'static>>,
    _mount: Mount<'static>,
    pub disk: Disk,
    pub second_disk: Disk,
    pub service: Cgroup,
    pub clients: Cgroup,
    pub offenders: Cgroup,
    /// Of the FUSE daemon, where there is one.
    pub daemon: Cgroup,
    noises: Vec<Cgroup>,
    pub scope: Cgroup,
    /// `$RUN`.
    pub folder: Scratch,
    /// `$DATA`, which is a mount point.
    pub data: String,
    /// Of each request to the healthy disk.
    pub latency: Duration,
    /// The program has this CPU, and all else has the others.
    cpu: usize,
    ports: [u16; 2],
}

/// Takes the last CPU from this thread, and so from all that it starts.
fn reserve_cpu() -> usize {
    let mut cpus = sched_getaffinity(None).unwrap();
    let last = (0..CpuSet::MAX_CPU).rfind(|&cpu| cpus.is_set(cpu)).unwrap();
    cpus.unset(last);
    sched_setaffinity(None, &cpus).expect("a second CPU");
    last
}

impl Rig {
    /// Starts the program and the noise. `built` holds what the program's `build` made.
    pub fn new(plan: &Plan, built: &Path) -> Self {
        let (cpu, mut rng) = (reserve_cpu(), Rng::with_seed(plan.seed));
        let disk = if rng.bool() { Disk::serial(512) } else { Disk::parallel(512) };
        let is_ext4 = rng.bool() || plan.trouble.storage == Storage::Ext4;
        let mount = Mount::new(&disk.path, if is_ext4 { Fs::Ext4 } else { Fs::Xfs }, "");
        let (scope, folder) = (Cgroup::new().delegated(), Scratch::new());
        run(&format!("cp -r {}/. {}", built.display(), folder.path));
        run(&format!("chown -R nobody {} {}", mount.path, folder.path));
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let mut rig = Self {
            running: Vec::new(),
            _remote: None,
            data: mount.path.clone(),
            _mount: mount,
            disk,
            second_disk: Disk::serial(256),
            service: scope.child("service"),
            clients: scope.child("clients"),
            offenders: scope.child("offenders"),
            daemon: scope.child("daemon"),
            noises: Vec::from_iter(plan.noises.iter().map(|noise| scope.child(noise.name))),
            scope,
            folder,
            latency: Duration::from_micros(rng.u64(300..2000)),
            cpu,
            ports: listeners.map(|listener| listener.local_addr().unwrap().port()),
        };
        if plan.trouble.storage == Storage::Fuse {
            let remote = Mount::by(|point| {
                let bind =
                    format!("{} exec bindfs {} {point}", rig.daemon.enter_in_shell(), rig.data);
                Process::spawn(command("sh -c").arg(bind)).succeed();
            });
            (rig.data, rig._remote) = (remote.path.clone(), Some(remote));
        }
        for disk in [&rig.disk, &rig.second_disk] {
            run(&format!("chown nobody {}", disk.path));
        }
        rig.second_disk.faults().add(Rule::delay(ms(4)));
        rig.running.push(rig.spawn(&rig.service, plan.program.start));
        for (noise, cgroup) in plan.noises.iter().zip(&rig.noises) {
            cgroup.give_way();
            rig.running.push(rig.spawn(cgroup, &format!("exec >/dev/null; {}", noise.script)));
        }
        rig
    }

    /// Until now the disk was as fast as memory, so that the program starts quickly.
    pub fn slow_to_normal(&self) {
        run(&format!("sync --file-system {}", self._mount.path));
        self.disk.faults().add(Rule::delay(self.latency));
        self.disk.faults().limit(BANDWIDTH);
    }

    /// Starts a script of bash. What it prints goes to `$RUN/output`.
    pub fn spawn(&self, cgroup: &Cgroup, script: &str) -> Process {
        let is_service = cgroup.path == self.service.path;
        let pin = if is_service { "taskset -c $CPU" } else { "" };
        let enter = cgroup.enter_in_shell();
        let outer = format!(r#"{enter} exec {pin} {UNPRIVILEGED} bash -o pipefail -c "$0""#);
        let mut shell = command("sh -c");
        shell.args([outer, format!("exec &>>output\n{FUNCTIONS}\n{script}")]);
        shell.current_dir(&self.folder.path).env_clear().env("LC_ALL", "C");
        shell.env("PATH", "/usr/local/bin:/usr/bin:/usr/sbin").env("CPU", self.cpu.to_string());
        shell.envs(["RUN", "HOME", "TMPDIR"].map(|name| (name, &self.folder.path)));
        shell.envs([("DISK", &self.disk.path), ("SECOND_DISK", &self.second_disk.path)]);
        shell.envs(["PORT", "PEER_PORT"].into_iter().zip(self.ports.map(|port| port.to_string())));
        Process::spawn(shell.env("DATA", &self.data))
    }

    /// The cgroup of the rounds.
    pub fn runner(&self, plan: &Plan) -> &Cgroup {
        if plan.program.is_batch { &self.service } else { &self.clients }
    }

    /// Starts a trouble's processes.
    pub fn offend(&self, script: &str) -> Process {
        self.spawn(&self.offenders, script)
    }

    /// Where ext4's journal is on the disk, in bytes.
    pub fn journal(&self) -> Range<u64> {
        let mut dump = command("debugfs -R");
        let blocks = Process::spawn(dump.args(["blocks <8>", &self.disk.path])).succeed().stdout;
        let bytes = || blocks.split_whitespace().map(|block| block.parse::<u64>().unwrap() * 4096);
        bytes().min().unwrap()..bytes().max().unwrap() + 4096
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let output = run(&format!("tail -n 20 {}", self.folder.file("output")));
            eprintln!("the trial's processes said:\n{output}");
        }
        [&self.disk, &self.second_disk].iter().for_each(|disk| disk.faults().clear());
        // Servers leave their process groups.
        self.scope.kill();
    }
}
