"""Starts iowatch or a peer, and reads what the kernel says that it has used."""

import ctypes
import json
import os
import platform
import re
import signal
import struct
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from .harness import BenchError, output

READY = "iowatch: watching"
# Peers print no ready line that a pipe would see, so they get this long to attach.
PEER_START_SECONDS = 1.5
BPF_PROG_LOAD, BPF_RAW_TRACEPOINT_OPEN, BPF_ENABLE_STATS = 5, 17, 32
BPF_PROG_TYPE_RAW_TRACEPOINT = 17


@dataclass
class Observer:
    pid: int
    ready_seconds: float
    # Standard output, once it has ended.
    text: str = ""

    def _descriptors(self) -> Iterator[str]:
        for info in Path(f"/proc/{self.pid}/fdinfo").iterdir():
            with suppress(FileNotFoundError):
                yield info.read_text()

    def bpf_ns(self, names: Sequence[str] = ()) -> int:
        """The run time of those programs, or of all. It grows only inside `bpf_statistics`."""
        ids = set(re.findall(r"^prog_id:\s*(\d+)", "".join(self._descriptors()), re.MULTILINE))
        if not ids:
            raise BenchError("an observer has no BPF program loaded")
        programs = json.loads(output("bpftool", "--json", "prog", "show"))
        chosen = [
            it for it in programs if str(it["id"]) in ids and (not names or it["name"] in names)
        ]
        if len(chosen) < len(names):
            raise BenchError(f"an observer lacks one of the programs {', '.join(names)}")
        return sum(entry.get("run_time_ns", 0) for entry in chosen)

    def own_ns(self) -> int:
        """The CPU time of its threads, ended ones included."""
        clock = ctypes.c_int()
        if error := ctypes.CDLL(None).clock_getcpuclockid(self.pid, ctypes.byref(clock)):
            raise BenchError(f"cannot read an observer's CPU time: {os.strerror(error)}")
        return time.clock_gettime_ns(clock.value)

    def kernel_bytes(self) -> int:
        """The memory of its maps and programs."""
        pattern = r"^memlock:\s*(\d+)$.*?^((?:map|prog)_id:\s*\d+)"
        found = (re.search(pattern, text, re.MULTILINE | re.DOTALL) for text in self._descriptors())
        return sum({match[2]: int(match[1]) for match in found if match}.values())

    def peak_bytes(self) -> int:
        """Its peak resident memory, with `kernel_bytes`. A map that is also mapped counts once."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        peak = int(status.split("VmHWM:")[1].split()[0])
        smaps = Path(f"/proc/{self.pid}/smaps").read_text()
        mapped = sum(map(int, re.findall(r"bpf-map\n.*?^Rss:\s*(\d+)", smaps, re.M | re.DOTALL)))
        return max(peak << 10, ((peak - mapped) << 10) + self.kernel_bytes())

    def losses(self) -> list[str]:
        """What iowatch's text summary reports as lost, or as differing from /proc/diskstats."""
        _, found, summary = self.text.rpartition("Summary of")
        if not found:
            raise BenchError("iowatch printed no summary")
        entries = re.findall(r"^(?:LOST|lost|GAP|DIFF) .*(?:\n .*)*", summary, re.MULTILINE)
        return [" ".join(entry.split()) for entry in entries]


@contextmanager
def observer(argv: Sequence[str], *, peer: bool = False) -> Iterator[Observer]:
    """Runs an observer for the length of the block, which begins once it has attached."""
    with tempfile.TemporaryFile("w+", errors="replace", dir="/dev/shm") as out:
        started = time.monotonic()
        # Only the whole summary lists the minor losses.
        environment = {**os.environ, "IOWATCH_TABLES": "all"}
        with subprocess.Popen(
            argv, stdout=out, stderr=subprocess.PIPE, text=True, env=environment
        ) as child:
            assert child.stderr is not None
            try:
                if peer:
                    with suppress(subprocess.TimeoutExpired):
                        child.wait(PEER_START_SECONDS)
                        raise BenchError(f"{argv[0]} ended early: {child.stderr.read().strip()}")
                else:
                    await_ready(child.stderr)
                running = Observer(child.pid, time.monotonic() - started)
                yield running
            finally:
                child.send_signal(signal.SIGINT)
                try:
                    child.communicate(timeout=30)
                except subprocess.TimeoutExpired:
                    child.kill()
        out.seek(0)
        running.text = out.read()


def await_ready(stderr: IO[str]) -> None:
    said = ""
    for line in stderr:
        if line.startswith(READY):
            return
        said += line
    raise BenchError(f"iowatch ended before it was ready: {said.strip()}")


@contextmanager
def bpf(command: int, attributes: bytes, purpose: str) -> Iterator[int]:
    """The descriptor that a command of bpf(2) returns."""
    sys_bpf = {"x86_64": 321, "aarch64": 280}[platform.machine()]
    libc = ctypes.CDLL(None, use_errno=True)
    descriptor = libc.syscall(sys_bpf, command, attributes, len(attributes))
    if descriptor < 0:
        raise BenchError(f"cannot {purpose}: {os.strerror(ctypes.get_errno())}")
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def bpf_statistics() -> AbstractContextManager[int]:
    """Has the kernel time every BPF program, which itself costs two clock readings a run."""
    return bpf(BPF_ENABLE_STATS, bytes(4), "enable BPF statistics")


@contextmanager
def empty_program(tracepoint: str, *, clock: bool = False) -> Iterator[Callable[[], int]]:
    """Attaches a program that at most reads the clock, and gives a way to read its run time."""
    call_clock, return_zero = struct.pack("B3xI", 0x85, 5), struct.pack("B7xB7x", 0xB7, 0x95)
    steps = call_clock + return_zero if clock else return_zero
    buffers = [ctypes.create_string_buffer(it) for it in (steps, b"GPL", tracepoint.encode())]
    code, licence, name = map(ctypes.addressof, buffers)
    load = struct.pack("IIQQ", BPF_PROG_TYPE_RAW_TRACEPOINT, len(steps) // 8, code, licence)
    with (
        bpf(BPF_PROG_LOAD, load, "load an empty program") as program,
        bpf(BPF_RAW_TRACEPOINT_OPEN, struct.pack("QI", name, program), f"attach to {tracepoint}"),
    ):
        info = Path(f"/proc/self/fdinfo/{program}")
        yield lambda: int(info.read_text().split("run_time_ns:")[1].split()[0])
