"""iowatch's cost as a multiple of what libbpf-tools, or another iowatch, cost on the same work."""

from contextlib import AbstractContextManager, ExitStack
from functools import partial

from .. import meter, workloads
from ..harness import Bench, part
from ..observers import bpf_statistics, empty_program

BIOLATENCY = "biolatency -D -F"


def compare(
    bench: Bench,
    work: AbstractContextManager[workloads.Workload],
    peers: list[str],
    budget: float | None,
    *options: str,
) -> None:
    if bench.against:
        peers, budget = [" ".join([bench.against, *options])], 1.05
    are_ours = peers[0].startswith("/")
    with work as workload:
        ours, theirs = bench.interleave(
            {
                "iowatch": lambda: meter.measure(workload, [[bench.binary, *options]]),
                "peers": lambda: meter.measure(
                    workload, [peer.split() for peer in peers], peer=not are_ours
                ),
            }
        ).values()
    meter.show(bench, " ".join(["iowatch", *options]), workload, ours)
    meter.show(bench, " + ".join(peers), workload, theirs)
    ratios = [mine.total / peer.total for mine, peer in zip(ours, theirs, strict=True)]
    bench.figure("ratio", ratios, "times", at_most=budget)
    meter.check_losses(bench, [loss for cost in ours for loss in cost.losses])


@part("async")
def async_reads(bench: Bench) -> None:
    """CPU for each direct read at depth 32, against biolatency"""
    compare(bench, workloads.async_reads(), [BIOLATENCY], 0.8)


@part("lvm")
def lvm(bench: Bench) -> None:
    """CPU for each direct read at depth 32 from a linear volume, against biolatency"""
    compare(bench, workloads.volume_reads(), [BIOLATENCY], None)


@part("exact")
def exact(bench: Bench) -> None:
    """CPU with --exact, against the peers of async and switch"""
    compare(bench, workloads.async_reads(), [BIOLATENCY], None, "--exact")
    compare(bench, workloads.switches(), ["runqlat"], None, "--exact")


@part("light")
def light(bench: Bench) -> None:
    """CPU for each direct read at depth 32 with --light, against biolatency"""
    compare(bench, workloads.async_reads(), [BIOLATENCY], 0.22, "--light")


@part("sync")
def sync_reads(bench: Bench) -> None:
    """CPU for each direct read at depth 1, against biolatency and offcputime"""
    compare(bench, workloads.sync_reads(), [BIOLATENCY, "offcputime --state 2"], 0.2)


@part("floor")
def floor(bench: Bench) -> None:
    """CPU for programs that do nothing, on the default's tracepoints of Linux 6.5 and later"""
    busiest = [
        "block_io_start",
        "block_rq_issue",
        "block_rq_complete",
        "sched_switch",
        "sched_waking",
        "sched_wakeup",
    ]

    def measure(workload: workloads.Workload, clock: bool) -> float:
        with bpf_statistics(), ExitStack() as stack:
            times = [stack.enter_context(empty_program(it, clock=clock)) for it in busiest]
            workload.run()
            return sum(time() for time in times) / workload.units

    for name, work in {"async": workloads.async_reads, "sync": workloads.sync_reads}.items():
        with work() as workload:
            for label, clock in {"empty": False, "reading the clock": True}.items():
                costs = bench.repeat(partial(measure, workload, clock))
                bench.figure(f"{name}, {label}", costs, "ns/request")


@part("switch")
def switch(bench: Bench) -> None:
    """CPU for each context switch, against runqlat"""
    compare(bench, workloads.switches(), ["runqlat"], 0.45)


@part("buffered")
def buffered(bench: Bench) -> None:
    """CPU for each buffered write of 4 KiB, beside biolatency, which sees only the writeback"""
    compare(bench, workloads.buffered_writes(), [BIOLATENCY], None)
