"""Recordings: their size on real workloads, and how fast `report` reads large synthetic ones."""

import json
import os
import subprocess
import tempfile
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .. import workloads
from ..harness import TOP, Bench, BenchError, output, part
from ..observers import observer

MIB = 1 << 20


@dataclass
class Cost:
    seconds: float
    peak_bytes: int
    read_bytes: int
    requests: int


def report(bench: Bench, recording: Path, *options: str) -> Cost:
    out = recording.with_suffix(".json")
    argv = [bench.binary, "report", str(recording), "--quiet", "-o", str(out), *options]
    started = time.monotonic()
    with subprocess.Popen(argv) as child:
        # Left unreaped, so that the kernel's count of the bytes it read is still there.
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        seconds = time.monotonic() - started
        read_bytes = int(Path(f"/proc/{child.pid}/io").read_text().split()[1])
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise BenchError("iowatch report failed")
    summary = json.loads(out.read_text().splitlines()[-1])
    return Cost(seconds, usage.ru_maxrss << 10, read_bytes, summary["total"]["requests"])


def size_of(bench: Bench, label: str, work: AbstractContextManager[workloads.Workload]) -> None:
    with work as workload, tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        recording = Path(folder) / "real.iow"

        def measure() -> float:
            with observer([bench.binary, "record", "--force", "-o", str(recording)]):
                workload.run()
            return recording.stat().st_size / report(bench, recording).requests

        bench.figure(label, bench.repeat(measure), "B a request", at_most=16)


@part("recording")
def recording_size(bench: Bench) -> None:
    """Size of a recording of random direct reads, with all scheduler events"""
    size_of(bench, "32 at a time", workloads.async_reads())
    size_of(bench, "one at a time", workloads.sync_reads())


@part("report")
def report_speed(bench: Bench) -> None:
    """Reading synthetic recordings with `report`"""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        recording = Path(folder) / "synthetic.iow"
        for requests in (1_000_000, 10_000_000):
            output(bench.binary, "synthesize", recording, str(requests))
            costs = bench.repeat(partial(report, bench, recording))
            if any(cost.requests != requests for cost in costs):
                raise BenchError("the report does not count every request")
            rates = [requests / cost.seconds / 1e6 for cost in costs]
            bench.figure(f"{requests:,} requests", rates, "million a second", at_least=3)
            peaks = [cost.peak_bytes / MIB for cost in costs]
            bench.figure("  peak memory", peaks, "MiB", at_most=256)
            size = recording.stat().st_size
            bench.figure("  size", [size / requests], "B a request", at_most=16)
        costs = bench.repeat(partial(report, bench, recording, "--from=50s", "--to=51s"))
        shares = [cost.read_bytes / size * 100 for cost in costs]
        bench.figure("one second of those", shares, "% of the file read", at_most=25)
        bench.figure("  time", [cost.seconds for cost in costs], "s")


@part("page")
def page_size(bench: Bench) -> None:
    """The HTML report of 10 million synthetic requests"""
    output(TOP / "scripts/deps", "browser")
    output("npm", "--prefix", TOP / "tests/browser", "ci")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        recording, page = Path(folder) / "synthetic.iow", Path(folder) / "page.html"
        output(bench.binary, "synthesize", recording, "10000000")
        for label, slow in (("few are slow", "100ms"), ("all are slow", "0")):
            started = time.monotonic()
            output(bench.binary, "report", recording, "--slow", slow, "-o", page)
            bench.figure(f"{label}: written in", [time.monotonic() - started], "s")
            bench.figure("  size", [page.stat().st_size / 1e6], "MB", at_most=15)
            opened = float(output("node", TOP / "tests/browser/open.js", page))
            bench.figure("  drawn after", [opened], "s", at_most=2)
