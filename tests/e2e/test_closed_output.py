"""A reader that stops reading, as `head` does, neither crashes a command nor loses its work."""

import os
import subprocess

import pytest

from tests.e2e.support.program import BINARY, read_counts


def run_with_closed_pipe(*arguments, is_stderr_closed=False):
    read_end, write_end = os.pipe()
    os.close(read_end)
    with open(write_end, "wb") as pipe:
        stderr = pipe if is_stderr_closed else subprocess.PIPE
        return subprocess.run(
            [BINARY, *arguments], stdout=pipe, stderr=stderr, env={"LAMELLA_LOG": "warn"}
        )


@pytest.mark.parametrize("arguments", ["models", "--version", "--help", "completions bash"])
def test_closed_stdout_is_not_an_error(arguments):
    result = run_with_closed_pipe(*arguments.split())
    assert (result.returncode, result.stderr) == (0, b"")


def test_analyze_finishes_with_both_streams_closed(slide_root, tmp_path):
    paths = [tmp_path / "missing.svs", slide_root / "field.tif"]
    flags = ["--out", tmp_path, "--tasks", "tissue"]
    assert run_with_closed_pipe("analyze", *paths, *flags, is_stderr_closed=True).returncode == 1
    assert [row["status"] for row in read_counts(tmp_path)] == ["failed", "done"]


def test_full_disk_under_stdout_is_an_error():
    with open("/dev/full", "wb") as device:
        result = subprocess.run([BINARY, "--version"], stdout=device, stderr=subprocess.PIPE)
    assert result.returncode == 1 and b"standard output cannot be written" in result.stderr
