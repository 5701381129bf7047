"""Measures loading and saving beside onnx-ir, and the memory that a 3 GB model takes.

    python -m benchmarks.files

Needs onnx-ir, 10 GB of free space in the temporary folder, and Linux for the memory figures.
"""

from __future__ import annotations

import multiprocessing
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

import graphkit as gk
from benchmarks.timing import compare
from benchmarks.workloads import workload

MEMORY_LIMIT_MB = 300
LAYERS, WIDTH = 48, 4096


def load_and_save(name: str, folder: Path) -> None:
    """Print the time to load a workload, and to load and save it, as multiples of onnx-ir's."""
    import onnx_ir

    path, _ = workload(name)
    target = folder / "saved.onnx"

    def fresh() -> Path:
        target.unlink(missing_ok=True)
        return target

    seconds = compare(
        {
            "load": lambda: gk.load(path),
            "their load": lambda: onnx_ir.load(path),
            "load, save": lambda: gk.load(path).save(fresh(), check=False),
            "load, check, save": lambda: gk.load(path).save(fresh()),
            "their load, save": lambda: onnx_ir.save(onnx_ir.load(path), fresh()),
        }
    )
    for work in ("load", "load, save", "load, check, save"):
        ours, theirs = seconds[work], seconds["their " + work.replace("check, ", "")]
        print(f"{name:10}{work:19}{ours * 1e3:6.0f} ms{theirs * 1e3:7.0f} ms{ours / theirs:7.2f}")


def write_large_model(path: Path) -> int:
    """A chain of matrix products with external weights, written one at a time. Returns its size."""
    weights, nodes = [], []
    data_path = path.with_name(f"{path.name}.data")
    with data_path.open("wb") as data:
        for layer in range(LAYERS):
            weight = onnx.TensorProto(name=f"w{layer}", data_type=1, dims=[WIDTH, WIDTH])
            weight.data_location = onnx.TensorProto.EXTERNAL
            weight.external_data.add(key="location", value=data_path.name)
            weight.external_data.add(key="offset", value=str(data.tell()))
            data.write(np.full((WIDTH, WIDTH), layer, np.float32).data)
            weights.append(weight)
            nodes.append(helper.make_node("MatMul", [f"h{layer}", weight.name], [f"h{layer + 1}"]))
    ends = [helper.make_tensor_value_info(f"h{at}", 1, ["N", WIDTH]) for at in (0, LAYERS)]
    graph = helper.make_graph(nodes, "large", ends[:1], ends[1:], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)]), path)
    return data_path.stat().st_size


def edit_large_model(path: Path) -> None:
    """Add a bias, so that all the data has to be written again, and save over the source."""
    model = gk.load(path)
    bias = model.graph.initializer("bias", np.ones(WIDTH, np.float32))
    model.graph["h1"].insert_after(lambda value: (value + bias).relu())
    model.save(path)
    saved = gk.load(path).graph
    assert saved["bias"].value[-1] == 1
    assert saved[f"w{LAYERS - 1}"].value[-1, -1] == LAYERS - 1


def memory_mb(field: str) -> float:
    """One of this process's figures in /proc."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def measure(work: Callable[[Path], object], path: Path) -> tuple[float, float, float, float]:
    """Seconds, and private memory before, private memory at its peak and all resident memory."""
    samples, done = [memory_mb("RssAnon")], threading.Event()

    def sample() -> None:
        while not done.wait(0.002):
            samples.append(memory_mb("RssAnon"))

    threading.Thread(target=sample, daemon=True).start()
    start = time.perf_counter()
    work(path)
    done.set()
    return time.perf_counter() - start, samples[0], max(samples), memory_mb("VmHWM")


def report_memory(label: str, work: Callable[[Path], object], path: Path) -> float:
    """Print what some work takes in a new process, and return its peak private memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        seconds, before, private, resident = pool.submit(measure, work, path).result()
    print(
        f"{label}: {seconds:.2f} s; private memory {before:.0f} MB before and {private:.0f} MB at "
        f"its peak; {resident:.0f} MB resident at most, mapped files included"
    )
    return private


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print(f"{'':29}{'graphkit':>9}{'onnx-ir':>10}{'ratio':>7}")
        for model in ("piper", "minilm", "resnet50"):
            load_and_save(model, folder)
        for model in ("minilm", "resnet50"):
            path, _ = workload(model)
            report_memory(f"load {model} ({path.stat().st_size / 1e6:.0f} MB)", gk.load, path)
        size = write_large_model(folder / "large.onnx")
        label = f"open, edit and save {size / 1e9:.1f} GB"
        if report_memory(label, edit_large_model, folder / "large.onnx") > MEMORY_LIMIT_MB:
            raise SystemExit(f"That is over the limit of {MEMORY_LIMIT_MB} MB.")


if __name__ == "__main__":
    main()
