//! A real systemd, with podman under it.
//!
//! systemd takes over the guest's cgroups for good. So every test below this module is marked
//! `#[ignore]`, and `tests/guest/run` gives each a guest of its own.
//!
//! `Systemd::boot` starts it, with the shipped unit installed. Then `shell` runs a script there,
//! `container` starts a container under podman, and `watch` starts iowatch.

mod history;
mod names;
mod remedies;

use std::fs;
use std::process::Command;

use rustix::process::{Pid, kill_process};

use crate::common::*;
use crate::devices::modprobe;
use crate::require_guest;

/// Has `load`, the guest's `/usr` as a volume, and an empty `/data`.
const IMAGE: &str = "localhost/tests";

/// It has its own PID and mount namespaces, in which the guest's devices and cgroups show. `/srv`
/// is empty there, `iowatch` is on the path, and `iowatch.service` is installed but not started.
pub struct Systemd {
    init: u32,
    _boot: Process,
}

fn child_of(pid: u32) -> Option<u32> {
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).ok()?;
    children.split_whitespace().next()?.parse().ok()
}

impl Systemd {
    pub fn boot() -> Self {
        require_guest();
        // Before Linux 6.14, ext4 has its checksum from a module of its own.
        modprobe("ext4");
        let _ = command("modprobe crc32c_generic").output();
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/guest/systemd/boot");
        let mut boot = Process::spawn(Command::new(script).arg(IOWATCH));
        let has_bus = |pid: &u32| {
            fs::exists(format!("/proc/{pid}/root/run/dbus/system_bus_socket")).unwrap_or(false)
        };
        wait_until("systemd has its bus", || {
            assert!(boot.is_running(), "systemd has ended");
            child_of(boot.pid).filter(has_bus).is_some()
        });
        let systemd = Self { init: child_of(boot.pid).unwrap(), _boot: boot };
        fs::copy(program("load.c"), systemd.path("/usr/bin/load")).unwrap();
        systemd
    }

    /// Where the test finds one of its files.
    pub fn path(&self, path: &str) -> String {
        format!("/proc/{}/root{path}", self.init)
    }

    /// A script for bash, as root would run it there. It stops at the first failure.
    pub fn command(&self, script: &str) -> Command {
        let enter = format!("nsenter --target {} --mount --pid", self.init);
        let mut shell = command(&format!("{enter} env -i PATH=/usr/sbin:/usr/bin HOME=/root"));
        shell.args(["bash", "-euo", "pipefail", "-c", script]);
        shell
    }

    /// Runs a script that must succeed, and returns its standard output.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        Process::spawn(&mut self.command(script)).succeed().stdout
    }

    /// As [`Watch::start`]. End it with [`Self::stop`].
    #[track_caller]
    pub fn watch(&self, options: &str) -> Watch {
        Watch::spawn(&mut self.command(&format!("exec iowatch --format json {options}")))
    }

    /// Sends SIGINT to a script that has used `exec`. Its own `signal` would reach only nsenter.
    #[track_caller]
    pub fn interrupt(&self, script: &Process) {
        let pid = child_of(script.pid).and_then(|pid| Pid::from_raw(pid as i32));
        kill_process(pid.expect("the script still runs"), Signal::INT).unwrap();
    }

    /// As [`Watch::stop`].
    #[track_caller]
    pub fn stop(&self, watch: Watch) -> Run {
        self.interrupt(&watch.0);
        watch.wait()
    }

    /// Starts a container that sleeps, for `podman exec NAME load ...`. Returns its id.
    #[track_caller]
    pub fn container(&self, name: &str, options: &str) -> String {
        self.shell(&start_container(name, options)).trim().to_owned()
    }
}

/// The script for [`Systemd::container`], which any user can run.
fn start_container(name: &str, options: &str) -> String {
    format!(
        "if [[ ! -e /tmp/image-$UID ]]; then
            mkdir -p /tmp/image-$UID/{{data,usr}}
            ln -s usr/{{bin,lib,lib64}} /tmp/image-$UID
            tar --owner 0 --group 0 -cC /tmp/image-$UID . | podman import --quiet - {IMAGE} >&2
        fi
        podman run --detach --name {name} -v /usr:/usr:ro {options} {IMAGE} sleep infinity"
    )
}
