"""Time to the first result, and peak memory, each in a new process. Linux only.

The clock starts after the imports. Memory is the peak resident size, less that of a process
which has only started its runtime by running a one-node model.
"""

import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.report import Row

REPEATS = 5


def first_result(runtime: str, path: str, feeds_path: str) -> dict[str, float]:
    """What the new process does. "opencl" is graphkit made to start its device for tiny work."""
    feeds = dict(np.load(feeds_path))
    if runtime == "onnxruntime":
        import onnxruntime

        start = time.perf_counter()
        onnxruntime.InferenceSession(path).run(None, feeds)
    else:
        import graphkit as gk

        start = time.perf_counter()
        gk.Session(path, providers=["opencl"] if runtime == "opencl" else None).run(feeds)
    return {"ms": 1e3 * (time.perf_counter() - start), "MB": status_megabytes("VmHWM")}


def status_megabytes(field: str) -> float:
    """A size from this process's /proc status."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def in_new_process(runtime: str, path: Path, feeds_path: Path, cache: Path) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.startup", runtime, str(path), str(feeds_path)]
    environment = os.environ | {"XDG_CACHE_HOME": str(cache), "POCL_CACHE_DIR": str(cache / "pocl")}
    return json.loads(
        subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout
    )


def measure(name: str) -> Iterator[Row]:
    import graphkit as gk
    from benchmarks.workloads import workload

    # As pip does on installing; the peers have their bytecode too.
    compileall.compile_dir(Path(gk.__file__).parent, quiet=1)
    path, feeds = workload(name)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        g = gk.Graph()
        g.output(-g.input("x", "float[1]"))
        gk.Model(g).save(folder / "idle.onnx")
        np.savez(folder / "idle.npz", x=np.ones(1, np.float32))
        np.savez(folder / "feeds.npz", **feeds)
        work, idle = (path, folder / "feeds.npz"), (folder / "idle.onnx", folder / "idle.npz")
        # Each round begins with an empty cache, which its first process fills for the next.
        steps = {
            "empty": ("graphkit", *work),
            "warm": ("graphkit", *work),
            "theirs": ("onnxruntime", *work),
            "warming": ("opencl", *idle),
            "idle": ("opencl", *idle),
            "their idle": ("onnxruntime", *idle),
        }
        rounds = [
            {
                step: in_new_process(*arguments, folder / f"cache{index}")
                for step, arguments in steps.items()
            }
            for index in range(REPEATS)
        ]

    def median(step: str, unit: str) -> float:
        return statistics.median(figures[step][unit] for figures in rounds)

    for cache, target in (("warm", 2), ("empty", 10)):
        work_name = f"{name}, first result, kernel caches {cache}"
        yield Row(
            work_name, median(cache, "ms"), "ONNX Runtime", median("theirs", "ms"), "ms", target
        )
    ours = median("warm", "MB") - median("idle", "MB")
    theirs = median("theirs", "MB") - median("their idle", "MB")
    yield Row(f"{name}, peak memory", ours, "ONNX Runtime", theirs, "MB", 1.5)


JOBS = {f"startup {name}": partial(measure, name) for name in ("minilm", "resnet50", "piper")}

if __name__ == "__main__":
    print(json.dumps(first_result(*sys.argv[1:])))
