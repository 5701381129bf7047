"""The mean time of a run whose shape the session has not seen before. Outputs are checked.

Each round makes a new session of each runtime, and runs the model's usual shape once, untimed.
Whatever planning the other shapes need is timed.
"""

import statistics
import time
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.inference import check, rows, session_makers
from benchmarks.report import Row
from benchmarks.workloads import Feeds, tokens, workload

ROUNDS = 5
_REST_SECONDS = 0.2


def sentences() -> list[Feeds]:
    """Batches of 1 to 3, with each length from 5 to 104."""
    random = np.random.default_rng(0)
    return [tokens(int(random.integers(1, 4)), int(n)) for n in random.permutation(range(5, 105))]


def phrases() -> list[Feeds]:
    """Twenty lengths from 25 to 101 phonemes."""
    random, usual = np.random.default_rng(0), workload("piper")[1]
    return [
        usual | {"input": random.integers(3, 100, (1, n)), "input_lengths": np.array([n])}
        for n in random.permutation(range(25, 105, 4))
    ]


WORK = {"minilm": (sentences, 1.0), "piper": (phrases, 1.1)}


def measure(name: str) -> Iterator[Row]:
    (path, usual), (make_feeds, target) = workload(name), WORK[name]
    makers, every = session_makers(path, usual), make_feeds()
    times: dict[str, list[float]] = {runtime: [] for runtime in makers}
    for _ in range(ROUNDS):
        results = {}
        for runtime, make in makers.items():
            run = make(path)
            run(usual)
            time.sleep(_REST_SECONDS)
            start = time.perf_counter()
            results[runtime] = [run(feeds) for feeds in every]
            times[runtime].append((time.perf_counter() - start) / len(every))
        for ours, theirs in zip(results["graphkit"], results["ONNX Runtime"], strict=True):
            check(name, "graphkit", ours, theirs)
    seconds = {runtime: statistics.median(each) for runtime, each in times.items()}
    yield from rows(f"{name}, {len(every)} new shapes", seconds, target)


JOBS = {f"shapes {name}": partial(measure, name) for name in WORK}
