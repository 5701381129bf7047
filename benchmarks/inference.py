"""The time of one run, beside ONNX Runtime, OpenVINO and onnx.reference. Outputs are checked."""

import importlib.util
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from onnx.reference import ReferenceEvaluator

import graphkit as gk
from benchmarks.report import Row
from benchmarks.timing import compare
from benchmarks.workloads import Feeds, workload

TARGETS = {
    "minilm": 1.0, "minilm-batch": 1.0, "resnet50": 1.1, "squeezenet": 1.5, "shufflenet": 1.5,
    "minilm-int8": 2.0, "piper": 2.0,
}  # fmt: skip
TOLERANCES = {"piper": 5e-3, "minilm-int8": 5e-2}
Run = Callable[[], np.ndarray]


def graphkit_run(path: Path, feeds: Feeds, providers: list[str] | None = None) -> Run:
    session = gk.Session(path, providers=providers)
    session.run(feeds)
    if providers is None and session.device is None:
        raise SystemExit("No OpenCL device works, so these figures would be numpy's.")
    return lambda: next(iter(session.run(feeds).values()))


def onnxruntime_run(path: Path, feeds: Feeds) -> Run:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feeds)[0]


def openvino_run(path: Path, feeds: Feeds) -> Run:
    import openvino

    model = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    request = model.create_infer_request()
    return lambda: request.infer(feeds)[0]


def check(name: str, rival: str, actual: np.ndarray, expected: np.ndarray) -> None:
    same_shape = actual.shape == expected.shape
    error = np.abs(actual - expected).max() / np.abs(expected).max() if same_shape else np.inf
    if not error <= TOLERANCES.get(name, 1e-4):
        raise SystemExit(f"{rival} is off by {error:.1e} of the largest value on {name}.")


def measure(name: str) -> Iterator[Row]:
    path, feeds = workload(name)
    rivals = {"graphkit": graphkit_run(path, feeds), "ONNX Runtime": onnxruntime_run(path, feeds)}
    if importlib.util.find_spec("openvino"):
        rivals["OpenVINO"] = openvino_run(path, feeds)
    check(name, "graphkit", rivals["graphkit"](), rivals["ONNX Runtime"]())
    seconds = compare(rivals, blocks=30, block_seconds=0.2, rest_seconds=0.12)
    for peer in list(rivals)[1:]:
        target = TARGETS[name] if peer == "ONNX Runtime" else None
        yield Row(name, 1e3 * seconds["graphkit"], peer, 1e3 * seconds[peer], target=target)


def measure_numpy(name: str) -> Iterator[Row]:
    path, feeds = workload(name)
    ours, reference = graphkit_run(path, feeds, ["numpy"]), ReferenceEvaluator(str(path))
    check(name, "graphkit on numpy", ours(), onnxruntime_run(path, feeds)())
    seconds = compare({"ours": ours, "theirs": lambda: reference.run(None, feeds)}, blocks=3)
    yield Row(
        f"{name} on numpy alone",
        1e3 * seconds["ours"],
        "onnx.reference",
        1e3 * seconds["theirs"],
        target=0.2,
    )


JOBS = {f"inference {name}": partial(measure, name) for name in TARGETS} | {
    f"numpy {name}": partial(measure_numpy, name) for name in ("minilm", "resnet50")
}
