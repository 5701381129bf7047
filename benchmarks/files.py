"""Loading and saving beside onnx-ir, and the memory that a 3 GB model takes.

The last needs Linux, and 10 GB free in the temporary folder for a moment.
"""

import functools
import multiprocessing
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnx_ir
from onnx import helper

import graphkit as gk
from benchmarks.report import Row
from benchmarks.startup import status_megabytes
from benchmarks.timing import compare
from benchmarks.workloads import workload

MEMORY_LIMIT_MB = 300
LAYERS, WIDTH = 48, 4096


def load_and_save(name: str) -> Iterator[Row]:
    """Our save also checks the model, as it does by default."""
    path, _ = workload(name)
    with tempfile.TemporaryDirectory() as folder:

        def new_file() -> Path:
            target = Path(folder, "saved.onnx")
            target.unlink(missing_ok=True)
            return target

        seconds = compare(
            {
                "ours": lambda: gk.load(path).save(new_file()),
                "theirs": lambda: onnx_ir.save(onnx_ir.load(path), new_file()),
            },
            blocks=9,
        )
    ours, theirs = 1e3 * seconds["ours"], 1e3 * seconds["theirs"]
    yield Row(f"load and save {name}", ours, "onnx-ir", theirs, target=1)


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


def measure(work: Callable[[Path], object], path: Path) -> float:
    """This process's peak private memory in MB while it does some work, Python's own included."""
    samples, done = [status_megabytes("RssAnon")], threading.Event()

    def sample() -> None:
        while not done.wait(0.002):
            samples.append(status_megabytes("RssAnon"))

    threading.Thread(target=sample, daemon=True).start()
    result = work(path)
    samples.append(status_megabytes("RssAnon"))
    done.set()
    del result
    return max(samples)


def private_megabytes(work: Callable[[Path], object], path: Path) -> float:
    """`measure`, in a new process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, work, path).result()


def large_model() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "large.onnx")
        size = write_large_model(path)
        peak = private_megabytes(edit_large_model, path)
    work = f"private memory to open, edit and save {size / 1e9:.1f} GB"
    yield Row(work, peak, "the limit", MEMORY_LIMIT_MB, "MB", target=1)


def load_forty_times(path: Path) -> None:
    for _ in range(40):
        gk.load(path)


def repeated_loads() -> Iterator[Row]:
    """A dropped model frees its weights without waiting for the collector."""
    path, _ = workload("minilm")
    many, one = (private_megabytes(work, path) for work in (load_forty_times, gk.load))
    yield Row("peak memory of 40 loads of minilm", many, "one load", one, "MB", target=1.5)


JOBS = {
    "files piper": functools.partial(load_and_save, "piper"),
    "files minilm": functools.partial(load_and_save, "minilm"),
    "files resnet50": functools.partial(load_and_save, "resnet50"),
    "files repeated loads": repeated_loads,
    "files 3 GB": large_model,
}
