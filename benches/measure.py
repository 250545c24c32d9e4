"""Measurement of wall time and peak memory, and Markdown output."""

import contextlib
import os
import re
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

Rows = Iterator[Sequence[object]]
CORE_COUNT = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Settings:
    data_directory: Path
    temporary_directory: Path
    device: str
    baseline_binary: Path | None


@dataclass
class Usage:
    seconds: float = 0
    peak_megabytes: float = 0


def get_process_tree(pid: int) -> list[psutil.Process]:
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


@contextlib.contextmanager
def monitor_process(pid: int) -> Iterator[Usage]:
    """Measures the wall time of the context, and the summed peak RSS of the process tree."""
    peak_kibibytes: dict[int, int] = {}
    usage, stop_event = Usage(), threading.Event()

    def sample_memory() -> None:
        while True:
            with contextlib.suppress(psutil.Error, OSError):
                for process in get_process_tree(pid):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    if match := re.search(r"VmHWM:\s*(\d+)", status):
                        peak_kibibytes[process.pid] = int(match[1])
            if stop_event.wait(0.2):
                return

    sampler, start_time = threading.Thread(target=sample_memory, daemon=True), time.perf_counter()
    sampler.start()
    yield usage
    usage.seconds = time.perf_counter() - start_time
    stop_event.set()
    sampler.join()
    usage.peak_megabytes = sum(peak_kibibytes.values()) * 1024 / 1e6


def run_command(*command: object) -> tuple[Usage, str]:
    """Returns the command's resource usage and its standard output."""
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    with monitor_process(process.pid) as usage:
        stdout, stderr = process.communicate()
    if process.returncode:
        raise RuntimeError(f"{command} exited with status {process.returncode}: {stderr[-1500:]}")
    return usage, stdout


def measure_seconds(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def format_value(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints each row as soon as `rows` yields it."""
    print(f"\n## {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(format_value, row))} |", flush=True)
