"""Work for an observer to watch, on loop devices in memory that last only as long as it does."""

import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .harness import TOP, output

DEEP = "--ioengine=io_uring --iodepth=32"


@dataclass
class Workload:
    unit: str
    units: int
    # Does the work once, and returns the seconds that it took.
    run: Callable[[], float]


@contextmanager
def loop_device(mebibytes: int = 256) -> Iterator[str]:
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as backing:
        backing.truncate(mebibytes << 20)
        device = output("losetup", "--find", "--show", backing.name).strip()
        try:
            yield device
        finally:
            output("losetup", "--detach", device)


@contextmanager
def linear_volume() -> Iterator[str]:
    """What LVM makes of a plain logical volume. It needs a kernel with device mapper."""
    name = f"iowatch-bench-{os.getpid()}"
    with loop_device() as device:
        sectors = output("blockdev", "--getsz", device).strip()
        output("dmsetup", "create", "--noudevsync", name, f"--table=0 {sectors} linear {device} 0")
        try:
            yield (
                "/dev/"
                + output("dmsetup", "info", "-c", "--noheadings", "-oblkdevname", name).strip()
            )
        finally:
            output("dmsetup", "remove", "--noudevsync", "--retry", name)


@contextmanager
def ext4() -> Iterator[Path]:
    with loop_device(512) as device, tempfile.TemporaryDirectory() as folder:
        output("mkfs.ext4", "-q", "-E", "lazy_itable_init=0,lazy_journal_init=0", device)
        output("mount", device, folder)
        try:
            yield Path(folder)
        finally:
            output("umount", folder)


def fio(target: str | Path, requests: int, options: str) -> float:
    """Makes that many transfers of 4 KiB, and returns the seconds that fio itself measured."""
    common = ["--name=bench", "--output-format=json", "--bs=4k", f"--io_size={requests * 4}k"]
    report = output("fio", *common, f"--filename={target}", *options.split())
    job = json.loads(report[report.index("{") :])["jobs"][0]
    return float(max(job["read"]["runtime"], job["write"]["runtime"])) / 1e3


@contextmanager
def direct_reads(
    requests: int, engine: str, disk: Callable[[], AbstractContextManager[str]] = loop_device
) -> Iterator[Workload]:
    with disk() as device:
        options = f"--direct=1 --rw=randread --norandommap {engine}"
        yield Workload("request", requests, lambda: fio(device, requests, options))


@contextmanager
def async_reads(requests: int = 200_000) -> Iterator[Workload]:
    """Direct reads, 32 at a time."""
    with direct_reads(requests, DEEP) as workload:
        yield workload


@contextmanager
def volume_reads() -> Iterator[Workload]:
    """The same, through device mapper."""
    with direct_reads(200_000, DEEP, linear_volume) as workload:
        yield workload


@contextmanager
def paced_reads(rate: int) -> Iterator[Workload]:
    """Direct reads at a steady rate for two seconds, up to 32 at a time."""
    with direct_reads(2 * rate, f"{DEEP} --rate_iops={rate}") as workload:
        yield workload


@contextmanager
def sync_reads() -> Iterator[Workload]:
    """Direct reads, one at a time, so that each is also a sleep and a wake-up."""
    with direct_reads(50_000, "--ioengine=psync") as workload:
        yield workload


@contextmanager
def switches() -> Iterator[Workload]:
    """Two threads on one CPU that pass a token through pipes."""
    count = 200_000

    def run() -> float:
        started = time.monotonic()
        output(*f"taskset -c 0 perf bench sched pipe -T -l {count // 2}".split())
        return time.monotonic() - started

    yield Workload("switch", count, run)


@contextmanager
def buffered_writes() -> Iterator[Workload]:
    """A new file of 256 MiB written through the page cache, then synced."""
    count = 65_536
    options = f"--rw=write --ioengine=psync --size={count * 4}k --end_fsync=1 --unlink=1"
    with ext4() as folder:
        yield Workload("write", count, lambda: fio(folder / "data", count, options))


@contextmanager
def cached_reads() -> Iterator[Workload]:
    """Small reads of a cached file. The time is the reader's CPU time, which is the steadier."""
    passes, reads, size = 100, 16_384, 64
    with ext4() as folder:
        output("cc", "-O2", "-pthread", "-o", folder / "load", TOP / "tests/programs/load.c")
        (folder / "data").write_bytes(bytes(reads * size))

        def run() -> float:
            script = f"open {folder}/data; repeat {passes}; read 0 {size} {reads}; end"
            return float(json.loads(output(folder / "load", script))["cpu_ns"]) / 1e9

        yield Workload("read", passes * reads, run)
