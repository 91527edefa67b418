"""What it costs merely to run iowatch: memory, time to attach, and CPU when little happens."""

import tempfile
import time
from functools import partial

from .. import meter, workloads
from ..harness import Bench, part
from ..observers import Observer, bpf_statistics, observer

MIB = 1 << 20
IDLE_SECONDS = 3


@part("memory")
def memory(bench: Bench) -> None:
    """Peak memory with maps, under direct reads at depth 32"""
    with workloads.async_reads() as workload:

        def measure() -> tuple[int, int]:
            with observer([bench.binary]) as running:
                workload.run()
                return running.peak_bytes(), running.kernel_bytes()

        peaks, maps = zip(*bench.repeat(measure), strict=True)
    bench.figure("in all", [size / MIB for size in peaks], "MiB", at_most=48)
    bench.figure("  of that, maps and programs", [size / MIB for size in maps], "MiB")


@part("ready")
def ready(bench: Bench) -> None:
    """Time from the start to the ready line"""

    def measure() -> float:
        with observer([bench.binary]) as running:
            return running.ready_seconds

    bench.figure("ready after", bench.repeat(measure), "s", at_most=0.3)


@part("idle")
def idle(bench: Bench) -> None:
    """CPU use on an idle machine, BPF programs included"""

    def measure(running: Observer) -> float:
        before, started = running.bpf_ns() + running.own_ns(), time.monotonic_ns()
        time.sleep(IDLE_SECONDS)
        spent = running.own_ns() + running.bpf_ns() - before
        return spent / (time.monotonic_ns() - started) * 100

    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        for name, options in {
            "default": [],
            "--light": ["--light"],
            "--listen": ["--listen", "127.0.0.1:0"],
            "flight recorder": ["record", "--keep", "60s", "-o", folder],
        }.items():
            with bpf_statistics(), observer([bench.binary, *options]) as running:
                time.sleep(1)
                used = bench.repeat(partial(measure, running))
            bench.figure(name, used, "% of a core", at_most=0.2)


@part("rates")
def rates(bench: Bench) -> None:
    """CPU use at 10,000 and 100,000 requests a second, BPF programs included"""
    for rate in [10_000, 100_000]:
        with workloads.paced_reads(rate) as workload:
            modes = {"default": [bench.binary], "--light": [bench.binary, "--light"]}
            costs = bench.interleave(
                {name: partial(meter.measure, workload, [argv]) for name, argv in modes.items()}
            )
        for name, runs in costs.items():
            shares = [cost.total * rate / 1e7 for cost in runs]
            bench.figure(f"{rate:,} a second, {name}", shares, "% of a core")
