"""The history: what keeping one adds, and a month that is made by repeating a real minute."""

import json
import signal
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from .. import workloads
from ..harness import Bench, BenchError, output, part
from ..observers import observer

RATE = 10_000
DAYS, INCIDENTS_A_DAY = 30, 10
# That of a run with a history, on up to 16 CPUs.
BUDGET = 512
STALL_SECONDS = 7.6
# Until its window of events is full, a history takes new memory all the time.
WINDOW_SECONDS = 32
# Three of the history's slices.
MEASURED_SECONDS = 12


def reads(device: str, seconds: float, options: str) -> subprocess.Popen[bytes]:
    common = "fio --name=bench --thread --direct=1 --rw=randread --norandommap --bs=4k --time_based"
    argv = [*common.split(), f"--filename={device}", f"--runtime={seconds:.0f}", *options.split()]
    return subprocess.Popen(argv, stdout=subprocess.DEVNULL)


def busy(device: str, seconds: float) -> subprocess.Popen[bytes]:
    return reads(device, seconds, f"{workloads.DEEP} --rate_iops={RATE}")


def costs(bench: Bench, device: str, folder: str) -> None:
    """Three collectors watch the same reads. The second sums as soon as one with a history."""
    with (
        observer([bench.binary]) as plain,
        observer([bench.binary, f"--budget={BUDGET}"]) as summing,
        observer([bench.binary, "--history", folder]) as keeping,
        busy(device, WINDOW_SECONDS + bench.rounds * MEASURED_SECONDS + 1),
    ):

        def measure() -> list[float]:
            before, started = [it.own_ns() for it in (plain, summing, keeping)], time.monotonic_ns()
            time.sleep(MEASURED_SECONDS)
            after = [it.own_ns() for it in (plain, summing, keeping)]
            elapsed = time.monotonic_ns() - started
            return [(end - start) / elapsed * 100 for start, end in zip(before, after, strict=True)]

        time.sleep(WINDOW_SECONDS)
        rounds = bench.repeat(measure)
        memory = (keeping.peak_bytes() - plain.peak_bytes()) / (1 << 20)
    bench.figure("the collector, with a history", [it[2] for it in rounds], "% of a core")
    for label, other in (("a plain run", 0), ("one that sums as soon", 1)):
        added = [shares[2] - shares[other] for shares in rounds]
        bench.figure(f"  more than {label}", added, "% of a core", at_most=0.3)
    bench.figure("memory that it adds", [memory], "MiB")


def real_minute(bench: Bench, device: str, folder: Path) -> None:
    """One process is stopped in the middle of it, which is an incident."""
    with (
        busy(device, 62),
        reads(device, 62, "--ioengine=psync --rate_iops=20") as victim,
        observer([bench.binary, "--history", str(folder)]),
    ):
        time.sleep(20)
        victim.send_signal(signal.SIGSTOP)
        try:
            time.sleep(STALL_SECONDS)
        finally:
            victim.send_signal(signal.SIGCONT)
        time.sleep(32)


def timed(*argv: str | Path) -> float:
    started = time.monotonic()
    output(*argv)
    return time.monotonic() - started


@part("history")
def history(bench: Bench) -> None:
    """The history, at 10,000 requests a second with ten incidents a day"""
    with workloads.loop_device() as device, tempfile.TemporaryDirectory(dir="/var/tmp") as top:
        costs(bench, device, f"{top}/cost")
        minute, month = Path(top) / "minute", Path(top) / "month"
        real_minute(bench, device, minute)
        output(bench.binary, "repeat-history", minute, month, str(DAYS), str(INCIDENTS_A_DAY))
        totals = max(file.stat().st_size for file in month.glob("totals-*.sqlite")) / 1e6
        recordings = sum(file.stat().st_size for file in month.glob("*.iow")) / DAYS / 1e6
        verdicts = (month / "incidents.sqlite").stat().st_size / DAYS / 1e6
        bench.figure("a day", [totals + recordings + verdicts], "MB", at_most=50)
        bench.figure("  of that, totals", [totals], "MB")

        listing = output(bench.binary, "history", month, "--format=json").splitlines()
        if len(listing) != DAYS * INCIDENTS_A_DAY:
            raise BenchError("the month does not list every incident")
        seconds = bench.repeat(partial(timed, bench.binary, "history", month))
        bench.figure("a month is listed in", seconds, "s", at_most=0.2)
        # The hour of an incident, in the middle of the month and in its last hour of fine slices.
        incident = json.loads(listing[len(listing) // 2])["time"][:13]
        last = json.loads(listing[-1])["time"][:11] + "23"
        page = (bench.binary, "report", month, "-o", f"{top}/page.html")
        for label, hour in (("with an incident", incident), ("in slices of 4 s", last)):
            span = (f"--from={hour}:00:00Z", f"--to={hour}:59:59Z")
            seconds = bench.repeat(partial(timed, *page, *span))
            bench.figure(f"the page of an hour {label}", seconds, "s", at_most=2)
        bench.figure("the page of the month", [timed(*page)], "s")
