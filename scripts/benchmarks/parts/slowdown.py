"""What the watched program feels. BPF statistics are off, since they would add to it."""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median, quantiles

from .. import meter, workloads
from ..harness import Bench, part
from ..observers import empty_program, observer
from .peers import BIOLATENCY

# Stacks are taken only of the benchmark's own processes.
STACKS = ["--stacks", "--pid", str(os.getpid()), "--children"]
# `slowdown` takes this many short runs beside each observer, and as many just before and after.
SLICES, SLICE_REQUESTS = 6, 60_000


def watched(
    bench: Bench, workload: workloads.Workload, options: list[str], losses: list[str]
) -> float:
    with observer([bench.binary, *options]) as running:
        seconds = workload.run()
    losses += running.losses()
    return seconds


def show_added(
    bench: Bench, rounds: dict[str, list[float]], baseline: str, unit: str
) -> dict[str, list[float]]:
    """Shows the baseline, and what each other contender adds to it in each round."""
    bench.figure(baseline, rounds[baseline], unit)
    added = {
        name: [on - off for on, off in zip(runs, rounds[baseline], strict=True)]
        for name, runs in rounds.items()
        if name != baseline
    }
    for name, more in added.items():
        bench.figure(f"added by {name}", more, unit)
    return added


def busy_ns() -> float:
    """The time of all CPUs so far, less their idle time."""
    idle, iowait = map(int, Path("/proc/stat").read_text().split()[4:6])
    ticks = os.sysconf("SC_CLK_TCK")
    return time.monotonic_ns() * (os.cpu_count() or 1) - (idle + iowait) * 1e9 / ticks


@part("slowdown")
def slowdown(bench: Bench) -> None:
    """What the whole machine spends on a direct read at depth 32, with each observer and without"""
    contenders = {
        "iowatch": [bench.binary],
        "iowatch --light": [bench.binary, "--light"],
        BIOLATENCY: BIOLATENCY.split(),
    }
    cpus = os.sched_getaffinity(0)
    # On one CPU, so that wake-ups across CPUs add no noise.
    os.sched_setaffinity(0, {min(cpus)})
    try:
        with workloads.async_reads(SLICE_REQUESTS) as workload:

            def spent() -> float:
                before = busy_ns()
                workload.run()
                return (busy_ns() - before) / workload.units

            def measure(argv: list[str]) -> float:
                """Noise only ever adds time, so the quick slices are compared."""
                alone = [spent() for _ in range(SLICES // 2)]
                with observer(argv, peer=bench.binary not in argv):
                    beside = [spent() for _ in range(SLICES)]
                alone += [spent() for _ in range(SLICES // 2)]
                return quantiles(beside)[0] - quantiles(alone)[0]

            bench.figure("alone", bench.repeat(spent), "ns/request")
            added = bench.interleave(
                {name: partial(measure, it) for name, it in contenders.items()}
            )
    finally:
        os.sched_setaffinity(0, cpus)
    for name, runs in added.items():
        bench.figure(f"added by {name}", runs, "ns/request")
    peer = median(added.pop(BIOLATENCY))
    for (name, runs), budget in zip(added.items(), [0.8, None], strict=True):
        bench.figure(f"{name}, against biolatency", [median(runs) / peer], "times", at_most=budget)


@part("iops")
def iops(bench: Bench) -> None:
    """The change in fio's IOPS while iowatch watches"""
    losses: list[str] = []
    works = {
        "async": workloads.async_reads,
        "sync": workloads.sync_reads,
        "buffered": workloads.buffered_writes,
    }
    for name, work in works.items():
        with work() as workload:
            workload.run()
            runs: dict[str, Callable[[], float]] = {
                "alone": workload.run,
                "default": partial(watched, bench, workload, [], losses),
                "--light": partial(watched, bench, workload, ["--light"], losses),
            }
            seconds = bench.interleave(runs)
        alone = seconds.pop("alone")
        bench.figure(f"{name}, alone", [workload.units / it for it in alone], "IOPS")
        for mode, beside in seconds.items():
            changes = [(off / on - 1) * 100 for off, on in zip(alone, beside, strict=True)]
            bench.figure(f"{name}, change with {mode}", changes, "%")
    meter.check_losses(bench, losses)


@part("calls")
def calls(bench: Bench) -> None:
    """What --calls and --stacks add to a read from the page cache"""
    losses: list[str] = []
    # The programs return early for a process that is not watched, which shows the hooks' own cost.
    bystander = "--calls on another process"
    floor = "two empty programs"
    with workloads.cached_reads() as workload:
        options = {
            "default": [],
            "--calls": ["--calls"],
            "--stacks": STACKS,
            bystander: ["--calls", "--", "sleep", "1h"],
        }

        def beside_empty_programs() -> float:
            with empty_program("sys_enter"), empty_program("sys_exit"):
                return watched(bench, workload, [], losses)

        runs: dict[str, Callable[[], float]] = {
            name: partial(watched, bench, workload, it, losses) for name, it in options.items()
        }
        seconds = bench.interleave({**runs, floor: beside_empty_programs})
    nanos = {name: [it * 1e9 / workload.units for it in runs] for name, runs in seconds.items()}
    added = show_added(bench, nanos, "default", "ns/read")
    ratio = median(added["--calls"]) / median(added[floor])
    bench.figure(f"--calls, against {floor}", [ratio], "times", at_most=1.6)
    meter.check_losses(bench, losses)


@part("options")
def options(bench: Bench) -> None:
    """CPU for each direct read at depth 1, with each option"""
    flood = "--stacks, every call slow"
    contenders = {
        "default": [],
        "--sched": ["--sched"],
        "--calls": ["--calls"],
        "--counters": ["--counters"],
        "--stacks": STACKS,
        flood: [*STACKS, "--slow", "1us"],
    }
    with workloads.sync_reads() as workload:
        results = bench.interleave(
            {
                name: partial(meter.measure, workload, [[bench.binary, *argv]])
                for name, argv in contenders.items()
            }
        )
    for name, costs in results.items():
        meter.show(bench, name, workload, costs)
    limited = all(any("rate limit" in loss for loss in cost.losses) for cost in results.pop(flood))
    bench.check("stacks past the rate limit are counted", passed=limited)
    runs = [cost for costs in results.values() for cost in costs]
    meter.check_losses(bench, [loss for cost in runs for loss in cost.losses])
