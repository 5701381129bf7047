"""Prints graphkit's speed and memory beside its peers'. Run it while the machine is idle.

python -m benchmarks [word ...] [--chart docs/performance.png]
"""

import argparse
import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tqdm import tqdm

from benchmarks.report import chart, run_job, table

MODULES = (
    "inference",
    "shapes",
    "decoding",
    "bandwidth",
    "startup",
    "graphs",
    "files",
    "optimize",
    "quantize",
    "gpu",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the jobs whose names hold one of these")
    parser.add_argument("--chart", type=Path, help="also draw the inference times to this file")
    arguments = parser.parse_args()
    jobs = {
        name: module
        for module in MODULES
        for name in importlib.import_module(f"benchmarks.{module}").JOBS
    }
    chosen = [name for name in jobs if any(word in name for word in arguments.words or [""])]
    if not chosen:
        parser.error(f"no job matches; the jobs are {', '.join(jobs)}")
    rows = []
    for name in (progress := tqdm(chosen, leave=False)):
        progress.set_description(name)
        # A process for each job, so that none inherits another's threads or heap.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            rows += pool.submit(run_job, jobs[name], name).result()
    print(table(rows))
    if arguments.chart:
        chart(rows, arguments.chart)


if __name__ == "__main__":
    main()
