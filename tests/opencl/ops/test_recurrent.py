import numpy as np
import pytest

import graphkit as gk
from graphkit.providers.opencl.ops import recurrent
from tests.opencl.ops.agreement import Agreement
from tests.opencl.support import launches, opencl_session, sample, use_kernels
from tests.support import assert_close, placed_on, run_onnxruntime

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FEATURES = 5


def layer(cases, op_type, steps, batch, hidden, lengths=None, bare=False, **attrs):
    """A layer's outputs. Unless it is `bare`, it has biases and initial states."""
    count, width = 2 if attrs.get("direction") == "bidirectional" else 1, GATES[op_type] * hidden
    turn = -1 if attrs.get("layout") else 1
    shapes = [(count, width, FEATURES), (count, width, hidden), (count, 2 * width)]
    w, r, b = (
        sample(shape, seed=seed) / np.float32(hidden**0.5) for seed, shape in enumerate(shapes)
    )
    inputs = [cases.random(*(steps, batch)[::turn], FEATURES), w, r]
    states = 2 if op_type == "LSTM" else 1
    if not bare:
        inputs += [b, None if lengths is None else cases.feed(np.int32(lengths))]
        inputs += [cases.random(*(count, batch)[::turn], hidden) for _ in range(states)]
    return cases.op(op_type, *inputs, hidden_size=hidden, outputs=1 + states, **attrs)


@pytest.mark.parametrize(
    ("op_type", "attrs"),
    [("RNN", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("LSTM", {})],
)
def test_directions_lengths_and_layouts(op_type, attrs, family):
    cases = Agreement()
    for direction in ("forward", "reverse", "bidirectional"):
        attrs = attrs | {"direction": direction}
        cases.add_all(layer(cases, op_type, 4, 8, 19, [4, 0, 2, 1, 3, 4, 4, 2], **attrs))
        cases.add_all(layer(cases, op_type, 7, 1, 32, **attrs))
        cases.add_all(layer(cases, op_type, 1, 3, 1, bare=True, **attrs))
        for outlet in layer(cases, op_type, 3, 2, 6, [2, 3], layout=1, **attrs):
            cases.add_alone(outlet)
    cases.check()


def test_more_hidden_units_than_a_group_has_work_items(family):
    cases = Agreement()
    cases.add(layer(cases, "RNN", 3, 2, 1030)[1])
    cases.check()


@pytest.mark.parametrize("op_type", GATES)
def test_a_gpu_takes_a_long_sequence_in_several_launches(op_type, monkeypatch):
    use_kernels(monkeypatch, "gpu")
    counts = []
    for terms in (1 << 30, 3 * (19 + 32), 1):
        monkeypatch.setattr(recurrent, "_GPU_TERMS_PER_LAUNCH", terms)
        cases = Agreement()
        cases.add_all(layer(cases, op_type, 7, 1, 19, direction="reverse"))
        cases.add_all(layer(cases, op_type, 7, 3, 19, [7, 0, 4], direction="bidirectional"))
        cases.check()
        counts.append(len(launches(cases.model, cases.feeds)))
    assert counts[0] < counts[1] < counts[2] == counts[0] + 2 * 6


def test_directions_are_joined_without_a_copy():
    cases = Agreement()
    y = layer(cases, "LSTM", 4, 3, 8, bare=True, direction="bidirectional")[0]
    cases.add(-cases.op.Reshape(cases.op.Transpose(y, perm=[0, 2, 1, 3]), [4, 3, 16]))
    cases.check()
    assert launches(cases.model, cases.feeds) == [["LSTM"]] * 3 + [["Neg"]]


@pytest.mark.parametrize("length", [-1, 4])
def test_a_length_out_of_range_is_an_error(length):
    cases = Agreement()
    cases.add_all(layer(cases, "GRU", 3, 2, 4, [1, length]))
    with pytest.raises(gk.RunError, match=r"\(GRU\).*sequence_lens must be between 0 and 3"):
        opencl_session(cases.model).run(cases.feeds)


@pytest.mark.parametrize(
    "attrs", [{"clip": 0.5}, {"input_forget": 1}, {"activations": ["Sigmoid", "Relu", "Tanh"]}]
)
def test_an_unusual_cell_goes_to_the_next_provider(attrs):
    cases = Agreement()
    cases.add_all(layer(cases, "LSTM", 3, 2, 4, **attrs))
    session = gk.Session(cases.model, providers=["opencl", "numpy"])
    assert_close(session.run(cases.feeds), run_onnxruntime(cases.model, cases.feeds))
    assert placed_on(session) == {"numpy"}


def test_a_large_layer_is_worth_a_device():
    cases = Agreement()
    cases.add_all(layer(cases, "LSTM", 50, 1, 256))
    session = gk.Session(cases.model)
    assert_close(session.run(cases.feeds), run_onnxruntime(cases.model, cases.feeds))
    assert placed_on(session) == {"opencl"}
