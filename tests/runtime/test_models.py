import onnx
import pytest

import graphkit as gk
from benchmarks.workloads import LIGHT, NAMES, randomized, workload
from tests.support import assert_close, placed_on, run_onnxruntime

TOLERANCES = {"piper": 5e-3, "minilm-int8": 5e-2}


def check(source, feeds, provider, tolerance=1e-4):
    model = gk.load(source)
    session = model.into_session(providers=list(dict.fromkeys([provider, "numpy"])))
    assert_close(session.run(feeds), run_onnxruntime(model, feeds), tolerance)
    heavy = model.graph.find(op=["Conv", "ConvTranspose", "Gemm", "MatMul", "MatMulInteger"])
    assert {session.placement[node.label] for node in heavy} == {provider}
    return session


@pytest.mark.parametrize("name", NAMES)
def test_a_workload_matches_onnxruntime(name, provider):
    session = check(*workload(name), provider, TOLERANCES.get(name, 1e-4))
    assert name == "piper" or placed_on(session) == {provider}


@pytest.mark.parametrize("path", sorted(LIGHT.glob("*.onnx")), ids=lambda path: path.stem)
def test_a_light_model_matches_onnxruntime(path, provider):
    # Their own weights are all alike, which would hide a fault of indexing.
    proto = randomized(onnx.load(path))
    check(proto, gk.generate_feeds(gk.load(proto)), provider)


def test_a_light_model_runs_as_it_is_shipped(provider):
    model = gk.load(LIGHT / "light_squeezenet.onnx")
    # Its logits are all near 7e9, where one rounding step is 512 and decides the whole Softmax.
    model.graph.outputs[0].producer.bypass()
    check(model.to_proto(), gk.generate_feeds(model), provider)
