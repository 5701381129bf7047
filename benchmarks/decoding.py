"""Language models: a whole reply, a long prompt, and peak memory. Outputs are checked.

A reply is `zoo.generate` in a new session, so it includes all planning and the packing of weights,
which the peers do when the session is made. A second row therefore counts that too. Every runtime
follows ONNX Runtime's tokens. Memory is measured as in startup.py.
"""

import gc
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import zoo
from benchmarks.report import Row
from benchmarks.startup import status_megabytes
from benchmarks.timing import compare
from benchmarks.workloads import Feeds

TARGETS = {"smollm": 0.9, "smollm-fused": 1.0, "smollm-int4": 1.0}
TOKENS, PROMPT_TOKENS, ROUNDS = 64, 256, 5
_REST_SECONDS = 0.2
Step = Callable[[Feeds], Mapping[str, np.ndarray]]


# Each imports its own runtime, so that a process whose memory is measured holds no other.
def graphkit_step(path: Path, providers: list[str] | None = None) -> Step:
    import graphkit as gk

    return gk.Session(path, providers=providers).run


def onnxruntime_step(path: Path) -> Step:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(None, feeds), strict=True))


def openvino_step(path: Path) -> Step:
    import openvino

    model = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    step: Step = model.create_infer_request().infer
    return step


def step_makers(name: str) -> dict[str, Callable[[Path], Step]]:
    """Each runtime that can decode with a model. This also fills the kernel cache."""
    path, _ = zoo.model(name)
    zoo.generate(graphkit_step(path, ["opencl", "numpy"]), name, 2)
    makers = {"graphkit": graphkit_step, "ONNX Runtime": onnxruntime_step}
    with suppress(ImportError, RuntimeError):
        zoo.generate(openvino_step(path), name, 2)
        return makers | {"OpenVINO": openvino_step}
    return dict(makers)


def measure_reply(name: str) -> Iterator[Row]:
    from benchmarks.inference import check, rows

    path, makers = zoo.model(name)[0], step_makers(name)
    tokens, expected, _ = zoo.generate(onnxruntime_step(path), name, TOKENS)
    rounds: dict[str, list[tuple[float, float, float]]] = {runtime: [] for runtime in makers}
    for _ in range(ROUNDS):
        for runtime, make in makers.items():
            gc.collect()
            time.sleep(_REST_SECONDS)
            start = time.perf_counter()
            step = make(path)
            making = time.perf_counter() - start
            _, logits, seconds = zoo.generate(step, name, TOKENS, tokens)
            del step
            rounds[runtime].append((sum(seconds), making + sum(seconds), np.median(seconds)))
            if runtime == "graphkit":
                check(name, runtime, logits, expected)
    works = [f"{TOKENS} tokens in a new session", "the same, and making the session", "one token"]
    for index, (work, target) in enumerate(zip(works, [TARGETS[name], None, None], strict=True)):
        medians = {r: statistics.median(x[index] for x in each) for r, each in rounds.items()}
        yield from rows(f"{name}, {work}", medians, target)


def measure_prompt(name: str) -> Iterator[Row]:
    from benchmarks.inference import check, rows

    path, usual = zoo.model(name)
    longer = zoo.text(PROMPT_TOKENS) | {"position_ids": np.arange(PROMPT_TOKENS)[None]}
    feeds = {key: longer.get(key, feed) for key, feed in usual.items()}
    rivals = {runtime: partial(make(path), feeds) for runtime, make in step_makers(name).items()}
    check(name, "graphkit", rivals["graphkit"]()["logits"], rivals["ONNX Runtime"]()["logits"])
    seconds = compare(rivals, blocks=ROUNDS, block_seconds=0.5, rest_seconds=_REST_SECONDS)
    yield from rows(f"{name}, a prompt of {PROMPT_TOKENS} tokens", seconds, 1.0)


def peak_megabytes(runtime: str, name: str) -> float:
    """What a new process does. With no name, it only starts its runtime."""
    ours = partial(graphkit_step, providers=None if name else ["opencl"])
    make = ours if runtime == "graphkit" else onnxruntime_step
    if name:
        step = make(zoo.model(name)[0])

        def last_logits(feeds: Feeds) -> Mapping[str, np.ndarray]:
            results = dict(step(feeds))
            return results | {"logits": results["logits"][:, -1:].copy()}

        zoo.generate(last_logits, name, TOKENS)
    else:
        import onnx.parser

        text = '<ir_version: 10, opset_import: ["" : 21]> g (float[1] x) => (float[1] y)'
        idle = onnx.parser.parse_model(text + "{ y = Neg(x) }").SerializeToString()
        make(idle)({"x": np.ones(1, np.float32)})
    return status_megabytes("VmHWM")


def measure_memory(name: str) -> Iterator[Row]:
    def peak(runtime: str, work: str) -> float:
        command = [sys.executable, "-m", "benchmarks.decoding", runtime, work]
        runs = (subprocess.run(command, check=True, stdout=subprocess.PIPE) for _ in range(ROUNDS))
        return float(statistics.median(json.loads(done.stdout) for done in runs))

    ours, theirs = (peak(each, name) - peak(each, "") for each in ("graphkit", "ONNX Runtime"))
    yield Row(f"{name}, peak memory while decoding", ours, "ONNX Runtime", theirs, "MB", 1.2)


JOBS = {
    **{f"decoding reply {name}": partial(measure_reply, name) for name in TARGETS},
    **{f"decoding prompt {name}": partial(measure_prompt, name) for name in TARGETS},
    "decoding memory smollm-int4": partial(measure_memory, "smollm-int4"),
}

if __name__ == "__main__":
    print(json.dumps(peak_megabytes(*sys.argv[1:])))
