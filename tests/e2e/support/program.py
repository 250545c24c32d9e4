"""Runs the binary under test, as a command or as a daemon."""

import contextlib
import csv
import json
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

REPOSITORY_ROOT = Path(__file__).resolve().parents[3]
BINARY = Path(os.environ.get("LAMELLA", REPOSITORY_ROOT / "target/release/lamella")).resolve()
SAMPLE_SLIDE = REPOSITORY_ROOT / ".native/share/lamella/samples/sample.svs"


def run_lamella(*arguments, env=None, expect_success=True):
    """The environment is empty by default, because the binary must not depend on it."""
    command = [BINARY, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, env=env or {}, timeout=900)
    assert (result.returncode == 0) == expect_success, result.stderr
    return result


def run_analyze(slide, output_directory, *arguments):
    """Returns the slide's summary and its subdirectory of `output_directory`."""
    run_lamella("analyze", slide, "--out", output_directory, *arguments)
    result_directory = Path(output_directory) / Path(slide).name
    return json.loads((result_directory / "summary.json").read_text()), result_directory


def run_evaluate(dataset_directory, *arguments):
    return json.loads(run_lamella("evaluate", dataset_directory, "--json", *arguments).stdout)


def read_counts(output_directory):
    with (output_directory / "counts.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def wait_until(predicate, timeout=120):
    """Polls `predicate` and returns its first truthy value. `timeout` is in seconds."""
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        assert time.monotonic() < deadline, f"the predicate is still false after {timeout} s"
        time.sleep(0.01)
    return value


def has_exited(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@contextlib.contextmanager
def reserve_port():
    """Yields a loopback port that is bound, but not listening, until the context exits."""
    with socket.socket() as reservation:
        reservation.bind(("127.0.0.1", 0))
        yield reservation.getsockname()[1]


class Daemon(contextlib.AbstractContextManager):
    """A subcommand that prints one line after startup, and runs until it is killed."""

    def __init__(self, arguments, env):
        self.command, self.env = [BINARY, *map(str, arguments)], env or {}
        self._log_file = tempfile.TemporaryFile()  # noqa: SIM115
        self.start()

    def start(self):
        self.process = subprocess.Popen(
            self.command, stdout=subprocess.PIPE, stderr=self._log_file, text=True, env=self.env
        )
        self.startup_line = self.process.stdout.readline()
        assert self.startup_line, self.read_log()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def __exit__(self, *_):
        self.kill()

    def read_log(self):
        return os.pread(self._log_file.fileno(), 1 << 26, 0).decode()

    def get_children(self):
        return psutil.Process(self.process.pid).children()
