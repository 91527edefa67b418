//! `--calls` reports metadata calls with their paths, and times the work that they defer.

use serde_json::{Value, json};

use crate::common::*;

#[test]
fn every_call_that_waits_has_its_name_its_path_and_its_whole_time() {
    let disk = Disk::serial(128);
    let fs = disk.mount(Fs::Ext4);
    let at = |name: &str| fs.file(name);
    let folders =
        ["stat", "relative", "rename", "unlink", "mkdir", "list", "lower", "upper", "work"];
    for folder in folders {
        std::fs::create_dir(at(folder)).unwrap();
        std::fs::write(at(&format!("{folder}/file")), [1; 4096]).unwrap();
    }
    std::fs::write(at("lower/large"), vec![1; 4 << 20]).unwrap();
    std::fs::write(at("replaced"), [1; 4096]).unwrap();
    run(&format!("umount {}", fs.path));
    run(&format!("mount -o noatime,commit=600 {} {}", disk.path, fs.path));
    let layers =
        format!("lowerdir={},upperdir={},workdir={}", at("lower"), at("upper"), at("work"));
    let overlay = Mount::at_scratch(&format!("-t overlay -o {layers} none"));
    let delay = stretched(20);
    disk.faults().add(Rule::delay(ms(delay)));
    // Each step, and the call and path that it must show.
    let steps = [
        (format!("stat {}", at("stat/file")), "stat", at("stat/file")),
        (format!("chdir {}; stat ./relative/file", fs.path), "stat", at("relative/file")),
        (format!("rename {}", at("rename/file")), "rename", at("rename/file")),
        (format!("unlink {}", at("unlink/file")), "unlink", at("unlink/file")),
        (format!("mkdir {}", at("mkdir/new")), "mkdir", at("mkdir/new")),
        (format!("list {}", at("list")), "getdents", at("list")),
        (format!("replace {}; write 0 {MIB} 8; close", at("replaced")), "close", at("replaced")),
        (
            format!("edit {}; write 0 4096; close", overlay.file("large")),
            "open",
            overlay.file("large"),
        ),
        (format!("umount {}", overlay.path), "umount", overlay.path.clone()),
    ];
    // Few requests fit in the queue, so that writing a file out takes time.
    disk.set("queue/nr_requests", "4");
    let script = String::from_iter(steps.iter().map(|(step, ..)| format!("{step};")));
    let options = format!("--stacks --slow {}ms", delay * 3 / 4);
    let (run, reports) = Watch::follow(&options, Load::paused("pin 0", &script));

    let calls = run.all("slow_call");
    let find = |call: &str, file: &str| -> &Value {
        let found = calls.iter().find(|it| it["call"] == call && it["file"] == file);
        let all = || Value::from_iter(calls.iter().map(|it| json!([it["call"], it["file"]])));
        found.unwrap_or_else(|| panic!("no {call} of {file} in {}", all()))
    };
    for (_, call, file) in &steps {
        let marker = find(call, file);
        let waited: u64 = marker["causes_ns"].as_object().unwrap().values().map(Value::int).sum();
        assert!((delay * MS / 2..=marker["latency_ns"].int()).contains(&waited), "{marker}");
    }
    let timed: u64 = run.summary["calls"].list().iter().map(|it| it["time_ns"].int()).sum();
    assert_within("the calls' time", timed as f64, reports[0]["io_ns"].float(), 10.0);
    let kernel = |marker: &Value| marker["stack"]["kernel"].to_string();
    assert!(kernel(find("umount", &overlay.path)).contains("ovl_sync_fs"));
    assert!(kernel(find("open", &overlay.file("large"))).contains("ovl_copy_up"));
    let link = &find("umount", &overlay.path)["chain"][0];
    assert!(link["cause"] != "other" || link["function"].is_string(), "{link}");
}
