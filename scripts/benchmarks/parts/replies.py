"""What reply times cost: CPU for each request, and memory with very many connections."""

import json
import multiprocessing
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from resource import RLIMIT_NOFILE, getrlimit, setrlimit

from ..harness import Bench, output, part
from ..meter import DRAIN_SECONDS
from ..observers import bpf_statistics, empty_program, observer

MIB = 1 << 20
REQUESTS = 200_000
PROGRAMS = ["data_arrived", "data_read", "data_sent"]
TRACEPOINTS = ["sk_data_ready", "sock_recv_length", "sock_send_length"]
# A listener's backlog holds this many by default.
BACKLOG = 4000
LISTENERS = 25


@contextmanager
def redis() -> Iterator[tuple[int, str]]:
    """The pid and the port of a server on loopback that stores nothing."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    argv = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout is not None
        try:
            next(line for line in server.stdout if "Ready to accept" in line)
            yield server.pid, port
        finally:
            server.kill()


@part("replies")
def replies(bench: Bench) -> None:
    """The programs that time replies, against a busy Redis's own CPU time"""
    with redis() as (pid, port):

        def serve() -> float:
            schedstat = Path(f"/proc/{pid}/schedstat")
            before = int(schedstat.read_text().split()[0])
            output("redis-benchmark", "-p", port, "-q", "-t", "set", "-n", str(REQUESTS))
            return (int(schedstat.read_text().split()[0]) - before) / REQUESTS

        def watched() -> float:
            with bpf_statistics(), observer([bench.binary]) as running:
                before = running.bpf_ns(PROGRAMS)
                serve()
                return (running.bpf_ns(PROGRAMS) - before) / REQUESTS

        def floor() -> float:
            """Timing a program takes time itself, which nobody pays outside a benchmark."""
            with bpf_statistics(), ExitStack() as stack:
                spent = [stack.enter_context(empty_program(name)) for name in TRACEPOINTS]
                serve()
                return sum(each() for each in spent) / REQUESTS

        runs = bench.interleave({"alone": serve, "watched": watched, "floor": floor})
    bench.figure("Redis, unwatched", runs["alone"], "ns/request")
    bench.figure("the programs, in it and in its client", runs["watched"], "ns/request")
    bench.figure("programs that do nothing", runs["floor"], "ns/request")
    rounds = zip(runs["alone"], runs["watched"], runs["floor"], strict=True)
    shares = [(cost - least) / own * 100 for own, cost, least in rounds]
    bench.figure("the difference, as a share of Redis's time", shares, "%", at_most=5)


def leave_unanswered(path: str, parent: Connection) -> None:
    """Fills a listener's backlog with requests, and keeps them until it is ended."""
    setrlimit(RLIMIT_NOFILE, (2 * BACKLOG, getrlimit(RLIMIT_NOFILE)[1]))
    listener = socket.create_server(path, family=socket.AF_UNIX, backlog=BACKLOG)
    clients = [socket.socket(socket.AF_UNIX) for _ in range(BACKLOG)]
    for client in clients:
        client.connect(listener.getsockname())
        client.send(b"?")
    parent.send("sent")
    parent.recv()


@part("connections")
def connections(bench: Bench) -> None:
    """Memory while 100,000 connections each have a request open"""

    def measure(listeners: int) -> tuple[float, float]:
        with ExitStack() as ending:
            folder = ending.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))
            with observer([bench.binary, "--format", "json"]) as running:
                for number in range(listeners):
                    own, theirs = multiprocessing.Pipe()
                    arguments = (f"{folder}/{number}", theirs)
                    child = multiprocessing.Process(target=leave_unanswered, args=arguments)
                    child.start()
                    ending.callback(child.join)
                    ending.callback(child.kill)
                    theirs.close()
                    own.recv()
                    ending.enter_context(own)
                time.sleep(2 + DRAIN_SECONDS)
                peak = running.peak_bytes()
        summary = json.loads(running.text.splitlines()[-1])
        rows = (row["replies"] for row in summary["processes"] if row.get("replies"))
        reported = sum(row["waiting"] for row in rows) + summary["lost"].get("replies", 0)
        return peak / MIB, reported / (LISTENERS * BACKLOG) * 100

    runs = bench.interleave({"none": lambda: measure(0), "all": lambda: measure(LISTENERS)})
    bench.figure("with no connections", [peak for peak, _ in runs["none"]], "MiB")
    added = [full[0] - empty[0] for empty, full in zip(runs["none"], runs["all"], strict=True)]
    bench.figure("added by them", added, "MiB", at_most=16)
    bench.figure(
        "waiting, or counted as lost", [reported for _, reported in runs["all"]], "%", at_least=99
    )
