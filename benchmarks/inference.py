"""The time of one run, beside ONNX Runtime, OpenVINO and onnx.reference. Outputs are checked."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from onnx.reference import ReferenceEvaluator

import graphkit as gk
from benchmarks import zoo
from benchmarks.report import Row
from benchmarks.timing import compare
from benchmarks.workloads import Feeds, workload

TARGETS = {
    "minilm": 0.85, "minilm-batch": 0.9, "resnet50": 0.85, "piper": 1.1,
    "squeezenet": 0.95, "shufflenet": 0.95, "mobilenet": 0.95, "mobilevit": 0.95,
    "minilm-int8": 1.1, "minilm-4bit": 1.0,
    "mobilenet-qdq": 1.3, "mobilenet-qoperator": 1.3, "mobilenet-dynamic": 0.7,
    "silero": 2.0, "forest": 1.0, "boosting": 1.0, "svc": 1.0,
}  # fmt: skip
# Where activations are quantised, a last-digit difference can move a value by a whole level.
TOLERANCES = {"piper": 5e-3, "minilm-int8": 5e-2, "smollm-int4": 6e-2} | {
    f"mobilenet-{form}": 6e-2 for form in ("qdq", "qoperator", "dynamic")
}
Run = Callable[[], np.ndarray]
Runner = Callable[[Feeds], np.ndarray]


def load(name: str) -> tuple[Path, Feeds]:
    """A model of zoo.py or of workloads.py, and its feeds."""
    return zoo.model(name) if name in zoo.RECIPES else workload(name)


def first_float(outputs: Iterable[np.ndarray]) -> np.ndarray:
    """The output that is compared: a classifier's probabilities rather than its labels."""
    return next(output for output in outputs if output.dtype.kind == "f")


def graphkit_session(path: Path, providers: list[str] | None = None) -> Runner:
    session = gk.Session(path, providers=providers)
    return lambda feeds: first_float(session.run(feeds).values())


def onnxruntime_session(path: Path) -> Runner:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda feeds: first_float(session.run(None, feeds))


def openvino_session(path: Path) -> Runner:
    import openvino

    model = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    request = model.create_infer_request()
    return lambda feeds: first_float(request.infer(feeds).values())


def session_makers(path: Path, feeds: Feeds) -> dict[str, Callable[[Path], Runner]]:
    """Each runtime that can run a model. OpenVINO lacks some operators."""
    if not any(device.works for device in gk.devices()):
        raise SystemExit("No OpenCL device works, so these figures would be numpy's.")
    makers = {"graphkit": graphkit_session, "ONNX Runtime": onnxruntime_session}
    with suppress(ImportError, RuntimeError):
        openvino_session(path)(feeds)
        makers["OpenVINO"] = openvino_session
    return makers


def onnxruntime_run(path: Path, feeds: Feeds) -> Run:
    return partial(onnxruntime_session(path), feeds)


def check(name: str, rival: str, actual: np.ndarray, expected: np.ndarray) -> None:
    same_shape = actual.shape == expected.shape
    error = np.abs(actual - expected).max() / np.abs(expected).max() if same_shape else np.inf
    if not error <= TOLERANCES.get(name, 1e-4):
        raise SystemExit(f"{rival} is off by {error:.1e} of the largest value on {name}.")


def rows(work: str, seconds: Mapping[str, float], target: float | None) -> Iterator[Row]:
    """graphkit's time beside each peer's. The target is a multiple of ONNX Runtime's."""
    for peer in list(seconds)[1:]:
        aim = target if peer == "ONNX Runtime" else None
        yield Row(work, 1e3 * seconds["graphkit"], peer, 1e3 * seconds[peer], target=aim)


def measure(name: str) -> Iterator[Row]:
    path, feeds = load(name)
    makers = session_makers(path, feeds)
    rivals = {runtime: partial(make(path), feeds) for runtime, make in makers.items()}
    check(name, "graphkit", rivals["graphkit"](), rivals["ONNX Runtime"]())
    seconds = compare(rivals, blocks=15, block_seconds=0.2, rest_seconds=0.12)
    check(name, "graphkit, once warm,", rivals["graphkit"](), rivals["ONNX Runtime"]())
    yield from rows(name, seconds, TARGETS[name])


def measure_numpy(name: str) -> Iterator[Row]:
    path, feeds = workload(name)
    ours = partial(graphkit_session(path, ["numpy"]), feeds)
    reference = ReferenceEvaluator(str(path))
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
