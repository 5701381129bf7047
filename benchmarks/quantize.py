"""The noise and size of quantised files, beside those of ONNX Runtime's quantisers.

Every file runs in ONNX Runtime, against the float model. Noise is the error's power as a share of
the output's, so a ratio under 1 is better; each row names our signal-to-noise ratio and the peer's.
"""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import graphkit as gk
from benchmarks.inference import load
from benchmarks.report import Row
from benchmarks.workloads import Feeds

CASES = {
    "dynamic": ("minilm", "minilm-int8"),
    "int4": ("minilm", "minilm-4bit"),
    "static": ("mobilenet", "mobilenet-qdq"),
}
"""For each mode, the float model and the peer's file."""
UNSEEN_SETS = 16


def unseen(feeds: Feeds) -> list[Feeds]:
    """Other tokens or images, of the same shapes."""
    random = np.random.default_rng(1)

    def other(name: str, feed: np.ndarray) -> np.ndarray:
        if feed.dtype.kind == "f":
            return random.standard_normal(feed.shape, np.float32)
        return random.integers(1000, 20000, feed.shape) if name == "input_ids" else feed

    return [{name: other(name, feed) for name, feed in feeds.items()} for _ in range(UNSEEN_SETS)]


def first_outputs(path: Path, sets: list[Feeds]) -> np.ndarray:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return np.array([session.run(None, feeds)[0] for feeds in sets], float)


def measure(mode: str) -> Iterator[Row]:
    name, peer = CASES[mode]
    (source, feeds), (theirs, _) = load(name), load(peer)
    sets = [feeds, *unseen(feeds)]
    with tempfile.TemporaryDirectory() as folder:
        ours = Path(folder, "ours.onnx")
        # The peer's static file was calibrated on these same feeds, and its others on none.
        gk.load(source).quantize(mode, [feeds] if mode == "static" else None).save(ours)
        onnx.checker.check_model(ours, full_check=True)
        exact, *results = (first_outputs(path, sets) for path in (source, ours, theirs))
        sizes = [path.stat().st_size / 1e6 for path in (ours, theirs)]
    for inputs, part in (("the workload's feeds", slice(1)), ("unseen feeds", slice(1, None))):
        noise = [np.sum((each - exact)[part] ** 2) / np.sum(exact[part] ** 2) for each in results]
        ratios = " and ".join(f"{-10 * np.log10(share):.1f}" for share in noise)
        work = f"{mode} {name}, noise on {inputs} ({ratios} dB)"
        yield Row(work, 100 * noise[0], peer, 100 * noise[1], "%", 1)
    yield Row(f"{mode} {name}, size", sizes[0], peer, sizes[1], "MB", 1.1)


JOBS = {f"quantize {mode}": partial(measure, mode) for mode in CASES}
