//! iowatch inside a container, with few privileges, beside a second iowatch, and when killed.

use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::common::*;

/// Copies iowatch to where every user can run it, and returns a command line that runs it as
/// `nobody` with only these capabilities.
pub fn as_nobody(folder: &Scratch, capabilities: &[&str]) -> String {
    let copy = folder.file("iowatch");
    if !std::fs::exists(&copy).unwrap() {
        std::fs::copy(IOWATCH, &copy).unwrap();
    }
    let set: String = capabilities.iter().map(|name| format!(",+{name}")).collect();
    let sets = format!("--inh-caps=-all{set} --ambient-caps=-all{set} --bounding-set=-all{set}");
    format!("setpriv --reuid=65534 --regid=65534 --clear-groups {sets} {copy}")
}

#[test]
fn ids_are_those_of_its_own_pid_namespace() {
    let disk = Disk::plain(16);
    let folder = Scratch::new();
    let (output, ready) = (folder.file("run.json"), folder.file("ready"));
    // The shell is process 1 of the namespace. The second load is in a namespace below that one.
    let script = r#"
        "$0" --format json --slow 0 -d "$2" -o "$3" 2>"$4" & watch=$!
        until grep -qs watching "$4"; do kill -0 $watch || exit; sleep 0.05; done
        "$1" "name inside; direct $2; thread; write 0 4096 3; end"
        unshare --pid sh -c '"$0" "$1" & wait; echo "{\"nested\": $!}"' \
            "$1" "name nested; direct $2; write 0 4096 4"
        read -r line; kill -TERM $watch; wait $watch"#;
    let mut shell = command("unshare --pid --fork --mount-proc --kill-child sh -c");
    shell.args([script, IOWATCH]).arg(program("load.c")).args([&disk.path, &output, &ready]);
    let mut container = Process::spawn(&mut shell);
    container.stdout.find(|line| line.contains("\"nested\":")).expect("the loads inside");
    load(&format!("name outside; direct {}; write 0 4096 5", disk.path));
    container.send("\n");
    let ended = container.succeed();
    let reports = ended.json();
    let run = Run::new(Ended { stdout: std::fs::read_to_string(&output).unwrap(), ..ended });

    let ids = |comm: &str| {
        let markers = run.markers("slow", &disk.name).into_iter().filter(|m| m["comm"] == comm);
        Vec::from_iter(markers.map(|marker| (marker["pid"].as_u64(), marker["tid"].as_u64())))
    };
    let inside = (Some(reports[0]["pid"].int()), Some(reports[0]["tid"].int()));
    assert_ne!(inside.0, inside.1);
    assert_eq!(ids("inside"), [inside; 3]);
    let nested = reports.iter().find_map(|report| report["nested"].as_u64());
    assert_eq!(ids("nested"), [(nested, nested); 4]);
    assert_eq!(ids("outside"), [(None, None); 5]);
    assert_eq!(run.thread(inside.1.unwrap())["requests"], 3);
}

#[test]
fn cap_bpf_and_cap_perfmon_are_enough_and_a_second_instance_agrees() {
    let disk = Disk::parallel(16);
    disk.faults().add(Rule::delay(ms(10)).op(Op::Write));
    let folder = Scratch::new();
    let options = format!("--sched --calls --slow 0 -d {}", disk.name);
    let line = format!("{} --format json {options}", as_nobody(&folder, &["bpf", "perfmon"]));
    let watches = [Watch::spawn(&mut command(&line)), Watch::start(&options)];
    let before = disk.settle();
    let pid = exercise(&disk.name);
    let gained = disk.settle() - before;

    for run in watches.map(Watch::stop) {
        run.assert_settled(&disk.name, gained);
        let thread = run.thread(pid);
        assert_eq!(thread["comm"], "load");
        assert_eq!(thread["bytes"], gained.read.bytes + gained.write.bytes);
        assert!(thread["io_wait_ns"].int() >= 25 * 9 * MS, "{thread}");
        assert!(thread["sched"]["switches"].int() >= 25, "{thread}");
        assert!(run.all("slow_call").iter().any(|call| call["pid"] == pid));
    }
}

#[test]
fn nothing_stays_in_the_kernel_after_kill_9() {
    let watch = Watch::start("--sched --calls");
    let holdings = Holdings::of(watch.0.pid);
    assert!(!holdings.links.is_empty() && !holdings.maps.is_empty(), "{holdings:?}");
    assert!(holdings.surviving() > 0);
    watch.0.signal(Signal::KILL);
    watch.0.wait();
    wait_until("the kernel has freed every program, map and link", || holdings.surviving() == 0);
}

/// iowatch under a seccomp filter that takes this action on bpf(2), and allows all other calls.
fn under_seccomp(action: u32, options: &str) -> Command {
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_bpf as u32, 1),
        step(libc::BPF_RET, action, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let mut command = iowatch(options);
    // SAFETY: the child makes one system call, which only reads `filter` and its steps.
    unsafe {
        command.pre_exec(move || {
            let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
            let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
            match libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const filter) {
                0 => Ok(()),
                _ => Err(std::io::Error::last_os_error()),
            }
        })
    };
    command
}

#[test]
fn a_seccomp_filter_is_blamed_only_if_it_forbids_bpf() {
    let disk = Disk::plain(16);
    let options = format!("--format json -d {}", disk.name);
    let watch = Watch::spawn(&mut under_seccomp(libc::SECCOMP_RET_ALLOW, &options));
    load(&format!("direct {}; write 0 4096 3", disk.path));
    assert_eq!(watch.stop().op(&disk.name, "write")["count"], 3);

    for errno in [libc::EPERM, libc::ENOSYS] {
        let action = libc::SECCOMP_RET_ERRNO | errno as u32;
        let refused = Process::spawn(&mut under_seccomp(action, &options)).wait();
        assert!(refused.stderr.contains("a seccomp profile forbids bpf"), "{refused:?}");
    }
}
