//! Kernels whose fields have gone, moved or changed their width.

use serde_json::{Value, json};

use crate::common::*;

/// All the kernel fields that the core reads. Every other field belongs to a feature.
const CORE: &str = "request.q request.cmd_flags request.rq_flags request.__data_len request.__sector \
    request.bio request.part request.start_time_ns request_queue.disk gendisk.diskseq \
    gendisk.disk_name bio.bi_bdev block_device.bd_disk task_struct.pid task_struct.tgid \
    task_struct.__state task_struct.flags task_struct.in_iowait task_struct.comm \
    task_struct.start_time task_struct.group_leader";
const CORE_BEFORE_6_5: &str = "bio.bi_opf bio.bi_iter bvec_iter.bi_sector bvec_iter.bi_size";

#[test]
fn the_core_needs_only_its_few_fields() {
    let disk = Disk::serial(16);
    let btf = Btf::read();
    let older = if btf.has("btf_trace_block_io_start") { "" } else { CORE_BEFORE_6_5 };
    let btf = btf.rename_all_fields_but(&format!("{CORE} {older}"));
    let options = format!("--format json --stacks --slow 400ms -d {}", disk.name);
    let mut load =
        Load::paused(&format!("name reader; direct {}", disk.path), "read 8192 4096; gate");
    let watch = Watch::spawn(&mut btf.iowatch(&options));
    let before = disk.settle();
    exercise(&disk.name);
    disk.faults().add(Rule::delay(ms(400)).op(Op::Read));
    load.open_gate();
    let reader = load.at_gate();
    let gained = disk.settle() - before;
    let run = watch.stop();

    run.assert_settled(&disk.name, gained);
    let markers: Value = run.all("slow").into_iter().cloned().collect();
    let marker = row(&markers, "comm", "reader");
    let said = ["tid", "sector", "depth", "file", "cgroup"].map(|field| &marker[field]);
    assert_eq!(json!(said), json!([reader["tid"], 16, 1, null, null]));
    let waits = &run.thread(reader["tid"].int())["waits_ns"];
    assert!((390 * MS..=reader["io_ns"].int()).contains(&waits["disk"].int()), "{waits}");
    let unknown = [&waits["journal"], &waits["dirty"], &waits["async"], &run.summary["files"]];
    assert_eq!(unknown, [&Value::Null; 4]);
    assert_eq!(run.records[0]["features"], json!(["exact"]));
}

#[test]
fn fields_are_read_at_the_width_that_the_kernel_gives_them() {
    let disk = Disk::plain(320);
    // Its inode numbers do not fit in the bits left to them below.
    let fs = disk.mount(Fs::Xfs);
    let btf = Btf::read()
        .retype("request.__sector", "u16")
        .retype("task_struct.pid", "u8")
        .narrow("inode.i_ino", 5)
        .narrow("inode.i_generation", 3);
    let watch = Watch::spawn(&mut btf.iowatch(&format!("--format json --slow 0 -d {}", disk.name)));
    let reader = load(&format!("name reader; direct {}; read {} 4096", disk.path, 512 * 0x2_1230));
    load(&format!("name writer; open {}; write 0 4096", fs.file("data")));
    fs.sync();
    let run = watch.stop();

    assert_eq!(run.summary["missing"], json!([]));
    let markers: Value = run.all("slow").into_iter().cloned().collect();
    let read = row(&markers, "comm", "reader");
    assert_eq!((read["sector"].int(), read["tid"].int()), (0x1230, reader["tid"].int() & 0xff));
    // One program loads the inode's numbers directly, and another by address. They must agree.
    assert_eq!(row(&markers, "file", fs.file("data"))["comm"], "writer");
}

#[test]
fn a_core_that_cannot_load_names_the_kernel_the_program_the_cause_and_the_remedy() {
    let kernel = format!("Linux {}", run("uname -r").trim());
    for (btf, cause) in [
        (Btf::read().rename("request.rq_flags"), "has no request.rq_flags"),
        (Btf::read().misplace("request.rq_flags"), "the verifier refuses it: access beyond"),
        (Btf::read().rename("btf_trace_block_rq_complete"), "has no tracepoint block_rq_complete"),
    ] {
        let words = [&kernel, "program request_complete", cause, "Upgrade iowatch"];
        crate::bad_input::assert_refused(&mut btf.iowatch("--duration 1s"), 1, &words);
    }
}
