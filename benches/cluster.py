"""Throughput of a batch of slides through Temporal, with one and two single-core workers."""

import contextlib
import os
import time

from benches.measure import Rows, Settings, get_process_tree, print_table
from tests.e2e.support.cluster import Temporal, Worker, find_temporal
from tests.e2e.support.server import Server

BATCH = ["biopsy-he-40x.svs", "biopsy-ihc-20x.svs", "biopsy-he-40x.svs", "biopsy-he-40x.svs"]


def get_cpu_seconds(pid: int) -> float:
    """Returns the CPU time of a process and its descendants, including those that have exited."""
    return float(sum(sum(process.cpu_times()[:4]) for process in get_process_tree(pid)))


def set_affinity(pid: int, core: int) -> None:
    for process in get_process_tree(pid):
        for thread in process.threads():
            os.sched_setaffinity(thread.id, [core])


def run_batch(server: Server) -> tuple[float, float]:
    """Returns the total tissue area in mm², and the seconds until the last job finishes."""
    server.wait_until_ready()
    start_time = time.perf_counter()
    jobs = [server.submit_job(slide) for slide in sorted(server.slide_root.iterdir())]
    for job in jobs:
        # The event stream closes when the job ends. Polling would take CPU time from the workers.
        server.get(f"/v1/jobs/{job['id']}/events")
    seconds = time.perf_counter() - start_time
    return sum(server.get_job(job)["summary"]["tissue"]["area_mm2"] for job in jobs), seconds


def generate_rows(settings: Settings, temporal: Temporal) -> Rows:
    directory, cores = settings.temporary_directory, sorted(os.sched_getaffinity(0))
    slide_root = directory / "slides"
    slide_root.mkdir()
    for index, name in enumerate(BATCH):
        # Trailing bytes make the copies differ, or they would share one result.
        data = (settings.data_directory / "slides" / name).read_bytes()
        (slide_root / f"{index}.svs").write_bytes(data + bytes(index))

    with Server(slide_root, directory / "0", "--threads", 1, "--device", settings.device) as server:
        server.wait_until_ready()
        set_affinity(server.process.pid, cores[0])
        yield "no cluster, one core", *run_batch(server), "", "", ""
    one_worker_seconds = 0.0
    for worker_count in (1, 2):
        flags = [*temporal.get_flags(f"workers-{worker_count}"), "--device", settings.device]
        with contextlib.ExitStack() as stack:
            server = stack.enter_context(Server(slide_root, directory / str(worker_count), *flags))
            for core in cores[:worker_count]:
                set_affinity(stack.enter_context(Worker(server)).process.pid, core)
            pids = [server.process.pid, temporal.process.pid]
            initial_cpu_seconds = {pid: get_cpu_seconds(pid) for pid in pids}
            area, seconds = run_batch(server)
            cpu_seconds = [get_cpu_seconds(pid) - initial_cpu_seconds[pid] for pid in pids]
            one_worker_seconds = one_worker_seconds or seconds
            speedup = one_worker_seconds / seconds
            yield f"{worker_count} of one core", area, seconds, speedup, *cpu_seconds


def measure_cluster(settings: Settings) -> None:
    if not find_temporal():
        print("\nThe cluster section is skipped: temporal is not on PATH.")
        return
    columns = ["run", "mm²", "s", "speed-up", "server, core-s", "Temporal, core-s"]
    with Temporal() as temporal:
        print_table(f"A batch of {len(BATCH)} slides", columns, generate_rows(settings, temporal))
