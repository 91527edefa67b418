//! Reading a PCIe link.

use std::fs;

use crate::common::*;
use crate::devices::{read_block, scratch_disk};

#[test]
fn the_link_of_a_disk_behind_a_root_port_is_what_its_registers_say() {
    let (nvme, virtio) = (scratch_disk("nvme"), scratch_disk("virtio"));
    let scratch = Scratch::new();
    let recording = scratch.file("recording");
    let recorder = Watch::spawn(&mut iowatch(&format!("record -o {recording}"))).0;
    read_block(&nvme, 0).unwrap();
    read_block(&virtio, 0).unwrap();
    recorder.signal(Signal::INT);
    recorder.succeed();
    let report = |format: &str| {
        Process::spawn(&mut iowatch(&format!("report {recording} --format {format}"))).succeed()
    };
    let run = Run::new(report("json"));

    // Follow the list of capabilities to the one for PCI Express, and decode its link status.
    let link = &run.device(&nvme)["pcie"];
    let function = format!("/sys/bus/pci/devices/{}", link["address"].text());
    assert!(fs::exists(format!("{function}/nvme")).unwrap());
    let config = fs::read(format!("{function}/config")).unwrap();
    let mut capability = usize::from(config[0x34]);
    while config[capability] != 0x10 {
        capability = usize::from(config[capability + 1]);
    }
    let status = u16::from_le_bytes([config[capability + 0x12], config[capability + 0x13]]);
    let (generation, lanes) = (usize::from(status & 0xf), f64::from(status >> 4 & 0x3f));
    let (gigatransfers, lane_bytes) = [(2.5, 250e6), (5.0, 500e6), (8.0, 984.6e6)][generation - 1];
    assert_eq!((link["gigatransfers"].float(), link["lanes"].float()), (gigatransfers, lanes));
    assert_within("bandwidth", link["bytes_per_second"].float(), lane_bytes * lanes, 0.01);
    assert!(run.device(&virtio)["pcie"].is_null());

    let (text, metrics) = (report("text --tables all").stdout, report("prometheus").stdout);
    assert!(text.contains(&format!("PCIe  {nvme} read")), "{text}");
    let series = format!("iowatch_pcie_bandwidth_bytes_per_second{{device=\"{nvme}\"");
    let line = metrics.lines().find(|line| line.starts_with(&series)).expect(&metrics);
    let bandwidth: f64 = line.rsplit(' ').next().unwrap().parse().unwrap();
    assert_eq!(bandwidth, link["bytes_per_second"].float());
}
