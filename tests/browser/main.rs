//! Real recordings and their pages, for the tests in a browser. They need root, and a kernel at full
//! speed. Where IOWATCH_TEST_PAGES names a folder, they are left there.

#[path = "../common/mod.rs"]
mod common;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use common::*;

struct Folder {
    path: String,
    _scratch: Scratch,
}

impl Folder {
    fn new() -> Self {
        let scratch = Scratch::new();
        let path = std::env::var("IOWATCH_TEST_PAGES").unwrap_or(scratch.path.clone());
        Self { path, _scratch: scratch }
    }

    fn file(&self, name: &str) -> String {
        format!("{}/{name}", self.path)
    }

    fn record(&self, name: &str, options: &str) -> Watch {
        Watch::spawn(&mut iowatch(&format!("record -o {}.iow {options}", self.file(name))))
    }

    /// Ends the recording, and returns its page.
    fn report(&self, name: &str, Watch(recorder): Watch) -> String {
        recorder.signal(Signal::INT);
        recorder.succeed();
        self.page(name, &format!("report {}.iow", self.file(name)))
    }

    fn page(&self, name: &str, command: &str) -> String {
        let page = self.file(&format!("{name}.html"));
        Process::spawn(&mut iowatch(&format!("{command} -o {page}"))).succeed();
        self.share();
        fs::read_to_string(page).unwrap()
    }

    /// The browser's tests do not run as root.
    fn share(&self) {
        for entry in fs::read_dir(&self.path).unwrap() {
            fs::set_permissions(entry.unwrap().path(), fs::Permissions::from_mode(0o644)).unwrap();
        }
    }
}

#[test]
fn for_the_browser_thirty_slow_writes_in_a_ten_second_run() {
    let (disk, folder) = (Disk::serial(16), Folder::new());
    disk.faults().add(Rule::delay(ms(40)).op(Op::Write).offsets(1 << 20..2 << 20));
    let recording = folder.file("recorded.iow");
    let options = format!("record -o {recording} --stacks --sched --slow 30ms -d {}", disk.name);
    Process::spawn(iowatch(&options).arg("--").arg(program("orders.c")).arg(&disk.path)).succeed();
    let page = folder.page("recorded", &format!("report {recording}"));
    assert!(page.contains(r#""slow":{"total":30,"#) && page.contains("commit_order"));
}

/// `api` waits for `indexer`'s lock, and that for a disk behind `backup`. On another disk, with two
/// partitions, `logger` has one request stuck.
#[test]
fn for_the_browser_a_chain_behind_a_neighbour() {
    let (disk, parted, folder) = (Disk::serial(64), Disk::parallel(32), Folder::new());
    run(&format!("addpart {} 1 2048 20480", parted.path));
    run(&format!("addpart {} 2 32768 20480", parted.path));
    let (fs, all) = (disk.mount(Fs::Ext4), Cgroup::new());
    let services =
        ["api", "indexer", "backup", "logger"].map(|it| all.child(&format!("{it}.service")));
    let [api, indexer, backup, logger] = services.each_ref().map(Cgroup::enter);
    // The archive's folder has the name of a service that never uses it, for Find to tell apart.
    fs::create_dir(fs.file("api.service")).unwrap();
    let [index, archive] = ["index.db", "api.service/backup.tar"].map(|it| fs.file(it));
    load(&format!("direct {index}; write 0 {MIB}; direct {archive}; write 0 {MIB} 16"));
    fs.sync();
    disk.faults().limit(16 * MIB);
    disk.faults().add(Rule::delay(ms(1)));
    parted.faults().add(Rule::delay(ms(1200)).op(Op::Write).offsets(17 * MIB..18 * MIB));

    let waiter = "repeat 40; await go; lock; unlock; end";
    let holder = "repeat 40; lock; tell go; read 0 4096 4; unlock; sleep 50; end";
    let chores = format!(
        "thread; name rotator; direct {}p2; sleep 2600; write {MIB} 4096; end; \
         repeat 75; write 0 4096; read 0 8192; sleep 50; end",
        parted.path
    );
    let mut loads = [
        Load::paused(
            &format!("name indexer; {indexer} direct {index}; fork; name api; {api} {waiter}; end"),
            holder,
        ),
        Load::paused(
            &format!("name backup; {backup} direct {archive}"),
            &format!("sleep 1000; repeat 2; read 0 {MIB} 14; end"),
        ),
        Load::paused(&format!("name logger; {logger} direct {}p1", parted.path), &chores),
    ];
    let watch =
        folder.record("chain", &format!("--why --stacks --slow 50ms --cgroup {}", all.path));
    loads.iter_mut().for_each(Load::open_gate);
    loads.into_iter().for_each(|load| drop(load.finish()));
    assert!(folder.report("chain", watch).contains(r#""was_stuck":true"#));

    let recording = folder.file("chain.iow");
    let diff = folder.page("diff", &format!("diff {recording}@..1s {recording}@1.3s..2.6s"));
    // Asleep in the one range and at work in the other, the backup is not what got slower.
    let is_slower = |name| diff.contains(&format!("<h2>Slower. {name}.service ({name}/"));
    assert!(is_slower("indexer") || is_slower("api"), "{diff}");
}

#[test]
fn for_the_browser_a_server_with_one_slow_reply_in_ten() {
    let (folder, cgroup) = (Folder::new(), Cgroup::new());
    let watch = folder.record("replies", &format!("--why --cgroup {}", cgroup.path));
    let client = "fork; name client; dial; repeat 10; put 8; get 8; end; end";
    let server = "accept; repeat 9; get 8; put 8; end; get 8; sleep 200; put 8";
    load(&format!("{} name <b>api; listen 4; {client}; {server}", cgroup.enter()));
    assert!(folder.report("replies", watch).contains(r#""unread_ns":"#));
}

#[test]
fn for_the_browser_a_recorder_that_was_stopped_during_a_flood() {
    let (disk, folder) = (Disk::for_floods(), Folder::new());
    let watch = folder.record("losses", &format!("-d {}", disk.name));
    let trickle =
        format!("name steady; direct {}; repeat 50; write 0 4096; sleep 10; end", disk.path);
    load(&trickle);
    watch.0.signal(Signal::STOP);
    disk.flood("read", 100_000);
    watch.0.signal(Signal::CONT);
    load(&trickle);
    assert!(folder.report("losses", watch).contains(r#""risk":""#));
}

#[test]
fn for_the_browser_more_processes_than_have_rows() {
    let (disk, folder, cgroup) = (Disk::plain(16), Folder::new(), Cgroup::new());
    let watch = folder.record("crowd", &format!("--cgroup {}", cgroup.path));
    let one = "fork; read 0 4096; end; join";
    load(&format!("name crowd; {} direct {}; repeat 4500; {one}; end", cgroup.enter(), disk.path));
    let tag_of_the_rest = "[[0,0,0,0,1,1],";
    assert!(folder.report("crowd", watch).contains(tag_of_the_rest));
}

#[test]
fn for_the_browser_a_sweep_that_never_reaches_its_disk() {
    let (disk, folder) = (Disk::plain(64), Folder::new());
    let fs = disk.mount(Fs::Ext4);
    load(&format!("open {}; write 0 {MIB} 4; fsync", fs.file("data")));
    let page = folder.file("sweep.html");
    let steps = "thread; repeat 20; read 0 4096 1000; end; end";
    let mut sweep = iowatch(&format!("sweep --threads 1,2,4 -o {page} --"));
    sweep
        .arg(program("load.c"))
        .arg(format!("open {}; repeat {{}}; {steps}; end", fs.file("data")));
    Process::spawn(&mut sweep).succeed();
    folder.share();
    assert!(fs::read_to_string(page).unwrap().contains("never reached a disk"));
}
