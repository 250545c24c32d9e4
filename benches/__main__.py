"""Runs the benchmark and prints Markdown tables, which docs/performance.md describes."""

import argparse
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from benches import analysis, cluster, cohort, formats, peer_comparison, s3, service, viewer
from benches.measure import Settings

SECTIONS: dict[str, Callable[[Settings], None]] = {
    "baseline": analysis.compare_with_baseline,
    "limit": analysis.compare_with_lower_bound,
    "formats": formats.measure_formats,
    "peers": peer_comparison.compare_with_peers,
    "scaling": analysis.measure_scaling,
    "small": service.measure_small_jobs,
    "giant": service.measure_large_jobs,
    "viewer": viewer.measure_viewer,
    "cluster": cluster.measure_cluster,
    "cohorts": cohort.measure_cohorts,
    "s3": s3.measure_s3,
}

parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
parser.add_argument("data", type=Path, help="the directory of real slides")
parser.add_argument("--only", nargs="+", choices=SECTIONS, help="the sections to run")
parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
parser.add_argument(
    "--baseline", type=Path, metavar="PATH", help="another lamella binary to time on each slide"
)
options = parser.parse_args()

sections = options.only or [name for name in SECTIONS if name != "baseline"]
baseline = options.baseline and options.baseline.resolve()
if baseline:
    if not baseline.is_file() or not os.access(baseline, os.X_OK):
        parser.error(f"--baseline {options.baseline} is not an executable file")
    sections = list(dict.fromkeys(["baseline", *sections]))
elif "baseline" in sections:
    parser.error("--only baseline requires --baseline PATH")

for section in sections:
    with tempfile.TemporaryDirectory() as directory:
        SECTIONS[section](
            Settings(options.data.resolve(), Path(directory), options.device, baseline)
        )
