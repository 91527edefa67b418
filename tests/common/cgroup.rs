//! Cgroups of a test's own, with the same path in the v2 hierarchy and in v1's blkio and cpu.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use super::{Process, command, in_guest, wait_until};

pub struct Cgroup {
    /// From the root of the hierarchy.
    pub path: String,
    folders: Vec<PathBuf>,
}

impl Cgroup {
    pub fn new() -> Self {
        let roots = ["", "unified", "blkio", "cpu"].map(|it| Path::new("/sys/fs/cgroup").join(it));
        let roots = roots.iter().filter(|root| root.join("cgroup.procs").exists());
        static MADE: AtomicU32 = AtomicU32::new(0);
        let (pid, number) = (std::process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        Self::below("", roots.map(PathBuf::as_path), &format!("iowatch-test-{pid}-{number}"))
    }

    /// Gives its children the controllers of version 2. Only a guest's root is made to offer them.
    pub fn delegated(self) -> Self {
        if in_guest() {
            fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+cpu +io +memory").unwrap();
        }
        let offered = fs::read_to_string(self.folders[0].join("cgroup.controllers"));
        for controller in offered.unwrap_or_default().split_whitespace() {
            self.set("cgroup.subtree_control", &format!("+{controller}"));
        }
        self
    }

    /// Drop it, and end its processes, before its parent.
    pub fn child(&self, name: &str) -> Self {
        Self::below(&self.path, self.folders.iter().map(PathBuf::as_path), name)
    }

    fn below<'a>(path: &str, parents: impl Iterator<Item = &'a Path>, name: &str) -> Self {
        let folders = parents.map(|parent| parent.join(name)).collect();
        let cgroup = Self { path: format!("{path}/{name}"), folders };
        assert!(!cgroup.folders.is_empty(), "no cgroup hierarchy is mounted");
        cgroup.folders.iter().for_each(|folder| fs::create_dir(folder).unwrap());
        cgroup
    }

    /// Writes a v2 setting, such as `memory.max`.
    #[track_caller]
    pub fn set(&self, setting: &str, value: &str) {
        fs::write(self.folders[0].join(setting), value).expect(setting);
    }

    /// In whichever hierarchy has the I/O controller.
    #[track_caller]
    pub fn limit_iops(&self, disk: &str, iops: u32) {
        let number = fs::read_to_string(format!("/sys/block/{disk}/dev")).unwrap();
        let limits = [
            ("io.max", format!("riops={iops} wiops={iops}")),
            ("blkio.throttle.read_iops_device", iops.to_string()),
            ("blkio.throttle.write_iops_device", iops.to_string()),
        ];
        let all = self
            .folders
            .iter()
            .flat_map(|it| limits.iter().map(|(name, limit)| (it.join(name), limit)));
        let offered = Vec::from_iter(all.filter(|(path, _)| path.exists()));
        assert!(!offered.is_empty(), "the I/O controller is not enabled for {}", self.path);
        for (path, limit) in offered {
            fs::write(path, format!("{} {limit}", number.trim())).unwrap();
        }
    }

    fn file(&self, name: &str) -> Option<PathBuf> {
        self.folders.iter().rev().map(|folder| folder.join(name)).find(|path| path.exists())
    }

    /// For each 100 ms, in whichever hierarchy has the CPU controller.
    #[track_caller]
    pub fn limit_cpu(&self, milliseconds: u64) {
        let file = self.file("cpu.max").or(self.file("cpu.cfs_quota_us"));
        fs::write(file.expect("the CPU controller"), (milliseconds * 1000).to_string()).unwrap();
    }

    /// Its share of a CPU beside its siblings, where 100 is the default.
    #[track_caller]
    pub fn weigh(&self, weight: u64) {
        let unified = self.file("cpu.weight").map(|file| (file, weight));
        let legacy = self.file("cpu.shares").map(|file| (file, weight * 1024 / 100));
        let (file, value) = unified.or(legacy).expect("the CPU controller");
        fs::write(file, value.to_string()).unwrap();
    }

    /// It gets a CPU only when no sibling wants that one.
    #[track_caller]
    pub fn give_way(&self) {
        fs::write(self.file("cpu.idle").expect("the CPU controller"), "1").unwrap();
    }

    pub fn pids(&self) -> Vec<u64> {
        let listed = fs::read_to_string(self.folders[0].join("cgroup.procs")).unwrap();
        listed.lines().map(|pid| pid.parse().unwrap()).collect()
    }

    /// Ends all processes in it and below it.
    pub fn kill(&self) {
        self.set("cgroup.kill", "1");
        wait_until("its processes end", || self.figure("cgroup.events", "populated") == Some(0));
    }

    /// For how long its CPU quota has stopped it.
    pub fn throttled_ns(&self) -> u64 {
        let throttled = self.figure("cpu.stat", "throttled_usec").map(|it| it * 1000);
        throttled.or(self.figure("cpu.stat", "throttled_time")).unwrap()
    }

    /// Whether its I/O controller is that of version 2.
    pub fn is_unified(&self) -> bool {
        self.file("io.max").is_some()
    }

    /// The number after a word of a file such as `cpu.stat`, or after `total=` in a pressure file.
    #[track_caller]
    pub fn figure(&self, file: &str, word: &str) -> Option<u64> {
        assert!(self.file(file).is_some(), "no {file} in {}", self.path);
        let texts = self.folders.iter().flat_map(|folder| fs::read_to_string(folder.join(file)));
        let text = String::from_iter(texts);
        text.split([' ', '=', '\n']).skip_while(|it| *it != word).nth(1)?.parse().ok()
    }

    /// Each limit and weight, in it and below it, with its file.
    pub fn settings(&self) -> BTreeSet<String> {
        let names = "io.max|blkio.throttle.*(bps|iops)_device|cpu.(weight|shares|max|idle|cfs_quota_us)|memory.(low|high|max)|cgroup.(freeze|subtree_control)";
        let mut find = command("find");
        find.args(&self.folders).args(["-regextype", "egrep", "-regex", &format!(".*/({names})")]);
        let files = Process::spawn(&mut find).succeed().stdout;
        files.lines().map(|file| format!("{file}: {}", fs::read_to_string(file).unwrap())).collect()
    }

    /// Runs a remedy's lines. Outside a guest, each must be for this cgroup or one below it.
    pub fn run_lines(&self, lines: &[impl AsRef<str>]) -> Result<(), String> {
        lines.iter().map(AsRef::as_ref).try_for_each(|line| {
            if !in_guest() && !line.contains(&format!("{}/", self.path)) {
                return Err(format!("`{line}` reaches outside {}", self.path));
            }
            let ended = Process::spawn(command("bash -c").arg(line)).wait();
            if ended.status.success() { Ok(()) } else { Err(format!("`{line}`: {}", ended.stderr)) }
        })
    }

    /// The commands that move a shell into it.
    pub fn enter_in_shell(&self) -> String {
        self.folders.iter().map(|it| format!("echo $$ >{}/cgroup.procs;", it.display())).collect()
    }

    /// The steps that move a `load` script into it.
    pub fn enter(&self) -> String {
        self.folders.iter().map(|folder| format!("cgroup {};", folder.display())).collect()
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        for folder in &self.folders {
            let _ = fs::remove_dir(folder);
        }
    }
}
