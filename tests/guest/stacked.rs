//! Bio-based devices and stacks of them: a row for each layer, and each byte once in the totals.

use serde_json::{Value, json};

use crate::common::*;
use crate::devices::*;

fn traffic(row: &Value) -> (u64, u64) {
    (row["count"].int(), row["bytes"].int())
}

#[test]
fn each_layer_of_crypt_on_linear_on_raid_has_a_row_and_keeps_the_submitter() {
    let legs = [Null::delayed("nullb0", 5, 16), Null::delayed("nullb1", 5, 16)];
    let raid = Raid::new("md0", 1, &["nullb0", "nullb1"]);
    let volume = Mapper::new("vg-data", 12, "linear /dev/md0 2048");
    modprobe("dm-crypt");
    let vault =
        Mapper::new("vault", 12, &format!("crypt aes-xts-plain64 {KEY} 0 /dev/{} 0", volume.name));
    let layers = [&vault.name, &volume.name, &raid.name, &legs[0].name, &legs[1].name];
    let watch = Watch::start("--slow 0");
    let before = layers.map(|layer| settled(layer));
    let script = format!("direct /dev/{}; write 0 4096 20 8192; read 0 8192 10", vault.name);
    let pid = load(&script)["pid"].int();
    let run = watch.stop();

    let vias = [None, Some(layers[0]), Some(layers[1]), Some(layers[2]), Some(layers[2])];
    for ((layer, before), via) in layers.into_iter().zip(before).zip(vias) {
        run.assert_settled(layer, settled(layer) - before);
        let writes = run.op(layer, "write");
        assert_eq!(traffic(writes), (20, 20 * 4096), "{layer}");
        assert!(writes["latency_ns"]["p50"].int() >= 5 * MS * 99 / 100, "{layer}: {writes}");
        for marker in run.markers("slow", layer) {
            assert_eq!((&marker["pid"], &marker["via"]), (&json!(pid), &json!(via)), "{marker}");
        }
    }
    let relation =
        |layer| (run.device(layer)["mapper"].clone(), run.device(layer)["below"].clone());
    assert_eq!(relation(&vault.name), (json!("vault"), json!([volume.name])));
    assert_eq!(relation(&volume.name), (json!("vg-data"), json!(["md0"])));
    assert_eq!(relation(&raid.name), (json!(null), json!(["nullb0", "nullb1"])));
    for whole in [&run.summary["total"], run.process(pid), run.thread(pid)] {
        assert_eq!((whole["requests"].int(), whole["bytes"].int()), (30, 40 * 4096), "{whole}");
    }
    run.assert_plausible();
}

#[test]
fn requests_that_a_layer_splits_remaps_or_rebuilds_count_once_in_totals() {
    let disks = [0, 1, 2, 3, 4, 5].map(|number| Null::delayed(&format!("nullb{number}"), 1, 16));
    let stripe = Raid::new("md1", 0, &["nullb0", "nullb1"]);
    let parity = Raid::new("md2", 5, &["nullb2", "nullb3", "nullb4"]);
    // Request-based, unlike every other target.
    modprobe("-a dm-multipath dm-round-robin");
    let paths = Mapper::new("paths", 16, "multipath 0 0 1 1 round-robin 0 1 1 /dev/nullb5 1");
    let tops = [&stripe.name, &parity.name, &paths.name];
    let names = Vec::from_iter(disks.iter().map(|disk| &disk.name).chain([&paths.name]));
    let watch = Watch::start("");
    let before = Vec::from_iter(names.iter().map(|name| settled(name)));
    // The last write and the last read span three chunks.
    let steps = "write 0 4096 10 65536; read 0 4096 10 65536; write 61440 73728; read 61440 73728";
    let pids = tops.map(|top| load(&format!("direct /dev/{top}; {steps}"))["pid"].int());
    let run = watch.stop();

    for (name, before) in names.into_iter().zip(before) {
        run.assert_settled(name, settled(name) - before);
    }
    let each_way = 10 * 4096 + 73728;
    for (top, pid) in tops.into_iter().zip(pids) {
        for op in ["read", "write"] {
            assert_eq!(run.op(top, op)["bytes"], each_way, "{top} {op}");
        }
        assert_eq!(run.device(top)["in_flight"], 0, "{top}");
        assert_eq!(run.process(pid)["bytes"], 2 * each_way, "{top}");
    }
    assert_eq!(run.summary["total"]["bytes"], 6 * each_way);
    run.assert_plausible();
}

#[test]
fn drivers_that_report_no_remapping_count_once_and_their_members_can_still_be_used_directly() {
    let _disks = [0, 1, 2, 3].map(|number| Null::delayed(&format!("nullb{number}"), 1, 16));
    modprobe("-a dm-verity dm-raid");
    let hashes = format!("4096 4096 4096 0 sha256 {KEY} - 1 ignore_corruption");
    let verity = Mapper::new("verity", 16, &format!("verity 1 /dev/nullb0 /dev/nullb1 {hashes}"));
    let mirror = Mapper::new("mirror", 16, "raid raid1 2 0 nosync 2 - /dev/nullb2 - /dev/nullb3");
    let watch = Watch::start("");
    let steps = [
        (&*verity.name, "read 0 4096 10", 10),
        (&*mirror.name, "read 0 4096 10; write 0 4096 20", 30),
        ("nullb0", "read 0 4096 7", 7),
        ("nullb2", "read 0 4096 5", 5),
    ];
    let open = |device| if device == verity.name { "readonly" } else { "direct" };
    let pids = steps.map(|(device, steps, _)| {
        load(&format!("{} /dev/{device}; {steps}", open(device)))["pid"].int()
    });
    let run = watch.stop();

    for (pid, (device, _, blocks)) in pids.into_iter().zip(steps) {
        assert_eq!(run.process(pid)["bytes"], blocks * 4096, "{device}");
    }
    assert_eq!(run.summary["total"]["bytes"], 52 * 4096, "{}", run.summary["processes"]);
    assert_eq!(run.op("nullb3", "write")["bytes"], 20 * 4096);
}

#[test]
fn a_delay_or_a_failure_shows_in_the_layer_that_has_it() {
    let (disk, other) = (scratch_disk("virtio"), scratch_disk("nvme"));
    modprobe("-a dm-delay dm-flakey");
    let late = Mapper::new("late", 16, &format!("delay /dev/{disk} 0 60"));
    let broken = Mapper::new("broken", 16, &format!("flakey /dev/{other} 0 0 1"));
    let watch = Watch::start("--slow 0");
    let before = [settled(&late.name), settled(&disk)];
    let reader = load(&format!("direct /dev/{}; read 0 4096 10", late.name));
    for block in 0..3 {
        let error = read_block(&broken.name, block * 4096).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::EIO));
    }
    let run = watch.stop();

    run.assert_settled(&late.name, settled(&late.name) - before[0]);
    run.assert_settled(&disk, settled(&disk) - before[1]);
    let median = |name| run.op(name, "read")["latency_ns"]["p50"].int();
    // The target counts in jiffies, so it can be one early. Percentiles are promised to 1%.
    let added = median(&late.name) * 101 / 100 - median(&disk) * 99 / 100;
    assert!(added >= 55 * MS, "{}", run.summary["devices"]);
    assert!(run.markers("slow", &disk).iter().all(|marker| marker["pid"] == reader["pid"]));
    assert_eq!(run.device(&late.name)["depth"]["max"], 1);

    let failures = run.op(&broken.name, "read");
    assert_eq!((failures["count"].int(), failures["errors"].int()), (3, 3));
    let errors = run.markers("slow", &broken.name).into_iter().map(|m| m["error"].text());
    assert_eq!(Vec::from_iter(errors), ["EIO"; 3]);
}

#[test]
fn a_filesystem_on_a_volume_on_a_partition_is_charged_once_to_its_writer() {
    let disk = scratch_disk("virtio");
    let partition = Partition::new(&disk, 64);
    let volume = Mapper::new("vg-home", 32, &format!("linear /dev/{} 2048", partition.name));
    let mount = Mount::new(&format!("/dev/{}", volume.name), Fs::Ext4, "");
    let watch = Watch::start("");
    let before = [settled(&volume.name), settled(&disk)];
    let writer = load(&format!("open {}; commit 0 16384 10", mount.file("log")));
    let gained = [settled(&volume.name) - before[0], settled(&disk) - before[1]];
    let run = watch.stop();

    run.assert_settled(&disk, gained[1]);
    assert_eq!(run.op(&volume.name, "write")["bytes"], gained[1].write.bytes);
    assert_eq!(run.op(&partition.name, "write")["bytes"], gained[1].write.bytes);
    assert_eq!(run.device(&volume.name)["below"], json!([partition.name]));
    assert_eq!(run.device(&volume.name)["in_flight"], 0);
    assert_eq!(run.summary["total"]["bytes"], gained[1].write.bytes + gained[1].read.bytes);
    assert_eq!(run.process(writer["pid"].int())["ops"]["write"]["bytes"], 10 * 16384);
    assert!(run.differences(&volume.name).is_empty(), "{}", run.summary["diskstats"]);
}

/// Nothing that a guest writes outlasts it, so it prints the recording for tests/browser/run.
#[test]
fn for_the_browser_a_volume_on_a_mirror_beside_a_plain_disk() {
    let _disks = [2, 10, 11].map(|number| Null::delayed(&format!("nullb{number}"), 5, 16));
    let _raid = Raid::new("md0", 1, &["nullb10", "nullb11"]);
    let volume = Mapper::new("vg-data", 12, "linear /dev/md0 2048");
    let scratch = Scratch::new();
    let recording = scratch.file("stacked.iow");
    let options = format!("record -o {recording} --format json --slow 5ms");
    let mut loads = [("upper", &*volume.name), ("plain", "nullb2")].map(|(name, device)| {
        let steps = "repeat 20; write 0 4096 2; read 0 8192; sleep 20; end";
        Load::paused(&format!("name {name}; direct /dev/{device}"), steps)
    });
    let watch = Watch::spawn(&mut iowatch(&options));
    loads.iter_mut().for_each(Load::open_gate);
    let reports = loads.map(|load| load.finish().remove(0));
    let summary = watch.stop();
    run(&format!("base64 {recording}")).lines().for_each(|line| println!("recording: {line}"));
    for report in reports {
        assert_eq!(summary.process(report["pid"].int())["requests"], 60);
    }
}

#[test]
fn summed_requests_keep_their_owners_on_linear_on_crypt_and_in_writeback() {
    let disks =
        [0, 1, 2].map(|number| Null::new(&format!("nullb{number}"), &[("memory_backed", 1)]));
    let volume = Mapper::new("vg-data", 32, "linear /dev/nullb0 2048");
    modprobe("dm-crypt");
    let vault = Mapper::new("vault", 32, &format!("crypt aes-xts-plain64 {KEY} 0 /dev/nullb1 0"));
    let cached = Mapper::new("vg-cached", 32, "linear /dev/nullb2 0");
    let layers = [&volume.name, &vault.name, &cached.name]
        .into_iter()
        .chain(disks.iter().map(|it| &it.name));
    let direct = "write 0 4096 300; read 0 8192 300; uring 0 4096 200";
    let scripts = [
        (format!("direct /dev/{}; {direct}", volume.name), 1100),
        (format!("direct /dev/{}; {direct}", vault.name), 1100),
        (
            format!(
                "open /dev/{}; random; read 0 4096 300; write 0 4096 300 8192; fsync",
                cached.name
            ),
            600,
        ),
    ];
    let ([summed, exact], (gained, pids)) = summed_and_exact(summing_options(), || {
        let before = Vec::from_iter(layers.clone().map(|layer| settled(layer)));
        let pids = scripts.each_ref().map(|(script, _)| load(script)["pid"].int());
        (Vec::from_iter(layers.clone().zip(before).map(|(it, before)| settled(it) - before)), pids)
    });

    layers.zip(gained).for_each(|(layer, gained)| summed.assert_settled(layer, gained));
    for (pid, (script, pages)) in pids.into_iter().zip(&scripts) {
        let rows = [&summed, &exact].map(|run| run.process(pid));
        assert_eq!(rows[0]["bytes"], pages * 4096, "{script}");
        assert_eq!(rows[0]["requests"], rows[1]["requests"], "{script}");
    }
    assert_eq!(summed.summary["total"]["bytes"], exact.summary["total"]["bytes"]);
}
