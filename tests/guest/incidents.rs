//! The incidents that need a machine of their own. Several share each run, since emulation makes
//! iowatch slow to start. tests/commands has the others. scripts/score checks the times of these.

use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::json;

use crate::common::*;
use crate::devices::*;

#[test]
fn what_is_frozen_or_priced_is_the_verdict() {
    Stage::check(&[a_frozen_filesystem, a_suspended_device, reads_under_io_cost]);
}

#[test]
fn a_limit_on_memory_is_the_verdict() {
    Stage::check(&[a_file_reread_under_memory_max, swapping_under_memory_max]);
}

/// A bottleneck is judged by its share of the time, so the writer has a short and frugal companion.
#[test]
fn a_raid_check_or_a_limit_on_writeback_is_the_verdict() {
    Stage::check(&[a_raid_check, writeback_under_io_max]);
}

#[test]
fn the_layer_or_the_member_of_a_stack_is_the_verdict() {
    Stage::check(&[a_slow_member_of_a_mirror, a_full_thin_pool, small_writes_to_parity_raid]);
}

#[test]
fn the_limit_that_holds_up_a_commit_is_the_verdict() {
    Stage::check(&[a_commit_behind_anothers_limit]);
}

/// A number that no other device of this test program has.
fn number() -> u32 {
    static MADE: AtomicU32 = AtomicU32::new(0);
    MADE.fetch_add(1, Ordering::Relaxed)
}

fn disk(scene: &mut Scene, delay: u64, settings: &[(&str, u64)]) -> Rc<Null> {
    let all = [("memory_backed", 1), ("irqmode", 2), ("completion_nsec", delay * MS)];
    scene.keep(Null::next(&[&all, settings].concat()))
}

fn filesystem(scene: &mut Scene, delay: u64) -> Rc<Mount<'static>> {
    let disk = disk(scene, delay, &[]);
    scene.keep(Mount::new(&format!("/dev/{}", disk.name), Fs::Ext4, ""))
}

/// The victim starts to wait after 500 ms, and still does when the recording ends.
fn until_the_end(scene: &mut Scene, stop: String, go_on: String) {
    if scene.sick {
        run(&stop);
    }
    scene.at(2500, || {});
    scene.afterwards(move || drop(run(&go_on)));
}

fn a_frozen_filesystem(scene: &mut Scene) {
    let fs = filesystem(scene, 1);
    scene.victim(&format!("{PINNED}; open {}", fs.file("data")), "sleep 500; write 0 4096");
    until_the_end(
        scene,
        format!("fsfreeze --freeze {}", fs.path),
        format!("fsfreeze --unfreeze {}", fs.path),
    );
    scene.expect("frozen", json!({ "mount": fs.path }));
}

fn a_suspended_device(scene: &mut Scene) {
    let (disk, label) = (disk(scene, 1, &[]), format!("volume{}", number()));
    let mapper = scene.keep(Mapper::new(&label, 8, &format!("linear /dev/{} 0", disk.name)));
    scene.victim(&format!("{PINNED}; direct /dev/{}", mapper.name), "sleep 500; read 0 4096");
    let [stop, go_on] =
        ["suspend", "resume"].map(|it| format!("dmsetup --noudevsync {it} {label}"));
    until_the_end(scene, stop, go_on);
    scene.expect("frozen", json!({ "device": mapper.name }));
}

fn reads_under_io_cost(scene: &mut Scene) {
    let disk = disk(scene, 1, &[]);
    let number = std::fs::read_to_string(format!("/sys/block/{}/dev", disk.name)).unwrap();
    let rate = scene.either(10, 10_000);
    let model = format!("rbps=100000000 rseqiops={rate} rrandiops={rate}");
    set("/sys/fs/cgroup/io.cost.model", format!("{} {model}", number.trim()));
    set(
        "/sys/fs/cgroup/io.cost.qos",
        format!("{} enable=1 ctrl=user min=100 max=100", number.trim()),
    );
    scene.victim(&format!("direct /dev/{}", disk.name), "read 0 4096 15");
    scene.expect("io_limit", json!({ "limit": "io.cost*" }));
}

fn expect_limit(scene: &mut Scene, kind: &str) {
    scene.expect(kind, json!({ "cgroup": scene.service.path, "limit": "memory.max 8M" }));
}

fn a_file_reread_under_memory_max(scene: &mut Scene) {
    let file = filesystem(scene, 60).file("data");
    scene.service.set("memory.max", scene.either("8M", "64M"));
    let read = "read 0 65536 192";
    scene.victim(&format!("direct {file}; write 0 {MIB} 12; fsync; open {file}; {read}"), read);
    expect_limit(scene, "memory");
}

fn swapping_under_memory_max(scene: &mut Scene) {
    if scene.sick {
        let path = format!("/dev/{}", disk(scene, 16, &[]).name);
        run(&format!("mkswap {path}"));
        run(&format!("swapon {path}"));
        scene.keep(undo(move || drop(run(&format!("swapoff {path}")))));
    }
    scene.service.set("memory.max", scene.either("8M", "64M"));
    scene.victim("use 9", "use 9");
    expect_limit(scene, "swap");
}

/// The writer sleeps for its dirty pages, and never meets the limit itself.
fn writeback_under_io_max(scene: &mut Scene) {
    let disk = disk(scene, 1, &[]);
    let file = scene.keep(Mount::new(&format!("/dev/{}", disk.name), Fs::Ext4, "")).file("data");
    let number = std::fs::read_to_string(format!("/sys/block/{}/dev", disk.name)).unwrap();
    let service = scene.service.clone();
    let limit = move |rate: u64| service.set("io.max", &format!("{} wbps={rate}", number.trim()));
    // So low that the limit sets the pace, even where emulation makes the writer slow.
    limit(scene.either(MIB, 2000 * MIB));
    set("/proc/sys/vm/dirty_bytes", 3 * MIB);
    scene.keep(undo(move || {
        limit(2000 * MIB);
        set("/proc/sys/vm/dirty_ratio", 20);
    }));
    scene.victim(&format!("open {file}"), &format!("write 0 65536 {}", scene.either(144, 1)));
    scene.expect("io_limit", json!({ "cgroup": scene.service.path, "limit": "io.max wbps=*" }));
    // The limit holds nothing but that bulk work.
    scene.expect_also("steady", json!(true));
    scene.expect_also("severity", json!("bottleneck"));
}

fn a_raid_check(scene: &mut Scene) {
    let disks = [(); 2].map(|()| disk(scene, 20, &[("hw_queue_depth", 1), ("submit_queues", 1)]));
    for disk in &disks {
        set(&format!("/sys/block/{}/queue/scheduler", disk.name), "mq-deadline");
        set(&format!("/sys/block/{}/queue/nr_requests", disk.name), 64);
    }
    let name = format!("md{}", number());
    let array = scene.keep(Raid::sized(&name, 1, &[&disks[0].name, &disks[1].name], 16));
    scene.victim(
        &format!("direct /dev/{name}"),
        "sleep 300; repeat 4; read 15728640 4096; sleep 20; end",
    );
    let folder = format!("/sys/block/{}/md", array.name);
    set(&format!("{folder}/sync_speed_min"), 1_000_000);
    scene.at(0, move || set(&format!("{folder}/sync_action"), "check"));
    scene.expect("neighbour", json!({ "comm": format!("({name} resync)") }));
    scene.expect_also("remedy", json!(format!("Hold {name}'s check or rebuild to *")));
}

fn array(scene: &mut Scene, level: u32, delays: &[u64]) -> (Rc<Raid>, Vec<Rc<Null>>) {
    let disks = Vec::from_iter(delays.iter().map(|&delay| disk(scene, delay, &[])));
    let names = Vec::from_iter(disks.iter().map(|disk| &*disk.name));
    (scene.keep(Raid::new(&format!("md{}", number()), level, &names)), disks)
}

fn a_slow_member_of_a_mirror(scene: &mut Scene) {
    let (array, disks) = array(scene, 1, &[1, scene.either(120, 1)]);
    scene.victim(&format!("direct /dev/{}", array.name), "write 0 4096 30");
    scene.expect("device", json!({ "device": disks[1].name }));
    scene.expect_also("detail", json!("member"));
}

fn small_writes_to_parity_raid(scene: &mut Scene) {
    let (array, _) = array(scene, 5, &[15; 3]);
    scene.victim(
        &format!("direct /dev/{}", array.name),
        scene.either("write 0 4096 40", "sleep 50"),
    );
    scene.expect("device", json!({ "device": array.name }));
    scene.expect_also("detail", json!("amplified"));
    scene.expect_also("steady", json!(true));
    scene.expect_also("severity", json!("bottleneck"));
}

fn a_full_thin_pool(scene: &mut Scene) {
    modprobe("dm_thin_pool");
    let ([metadata, data], label) =
        ([(); 2].map(|()| disk(scene, 1, &[])), format!("pool{}", number()));
    let table =
        format!("thin-pool /dev/{} /dev/{} 128 0 1 skip_block_zeroing", metadata.name, data.name);
    let pool = scene.keep(Mapper::new(&label, scene.either(1, 8), &table));
    let mut create = command(&format!("dmsetup message {label} 0"));
    Process::spawn(create.arg("create_thin 0")).succeed();
    let volume =
        scene.keep(Mapper::new(&format!("{label}thin"), 8, &format!("thin /dev/{} 0", pool.name)));
    let fill = format!("direct /dev/{}; write 0 65536 15", volume.name);
    scene.victim(&fill, &format!("write {MIB} 65536 8"));
    scene.at(4500, || {});
    scene.afterwards(move || {
        let mut grow = command(&format!("dmsetup reload {label} --table"));
        Process::spawn(grow.arg(format!("0 {} {table}", 8 * 2048))).succeed();
        run(&format!("dmsetup --noudevsync resume {label}"));
    });
    scene.expect("device", json!({ "device": pool.name }));
    scene.expect_also("detail", json!("full"));
}

/// With `dioread_lock`, a commit waits for the data of every file that has grown.
fn a_commit_behind_anothers_limit(scene: &mut Scene) {
    let disk = disk(scene, 1, &[]);
    let fs = scene.keep(Mount::new(&format!("/dev/{}", disk.name), Fs::Ext4, "dioread_lock"));
    let number = std::fs::read_to_string(format!("/sys/block/{}/dev", disk.name)).unwrap();
    scene.outside.set("io.max", &format!("{} wbps={}", number.trim(), scene.either(1, 2000) * MIB));
    scene.other("backup", &format!("open {}", fs.file("archive")), "write 0 65536 48; fsync");
    scene.victim(&format!("open {}", fs.file("log")), "sleep 700; commit 0 4096 3");
    scene.expect("io_limit", json!({ "cgroup": scene.outside.path, "limit": "io.max wbps=*" }));
    scene.narrow();
}
