import numpy as np
import pytest

from tests.ops.oracle import assert_same, check, run_kernel, sample

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
STEPS, BATCH, FEATURES, HIDDEN = 5, 3, 2, 4


def layer_inputs(op_type, directions):
    width, state = GATES[op_type] * HIDDEN, (directions, BATCH, HIDDEN)
    inputs = [
        sample(STEPS, BATCH, FEATURES),
        sample(directions, width, FEATURES) / 8,
        sample(directions, width, HIDDEN) / 8,
        sample(directions, 2 * width) / 8,
        np.array([5, 0, 2], np.int32),
        sample(*state) / 3,
    ]
    if op_type == "LSTM":
        inputs += [sample(*state, seed=1) / 3, sample(directions, 3 * HIDDEN) / 8]
    return inputs


def check_layer(op_type, direction="forward", **attrs):
    inputs = layer_inputs(op_type, 2 if direction == "bidirectional" else 1)
    outputs = 3 if op_type == "LSTM" else 2
    attrs |= {"hidden_size": HIDDEN, "direction": direction}
    check(op_type, 7, *inputs, outputs=outputs, rtol=1e-4, atol=1e-5, **attrs)


@pytest.mark.parametrize("op_type", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_sequences_of_different_lengths(op_type, direction):
    check_layer(op_type, direction)


@pytest.mark.parametrize(
    ("op_type", "attrs"),
    [
        ("RNN", {"clip": 0.5}),
        ("GRU", {"clip": 0.5}),
        ("LSTM", {"clip": 0.5}),
        ("GRU", {"linear_before_reset": 1}),
        ("LSTM", {"input_forget": 1}),
        ("GRU", {"activations": ["HardSigmoid", "Softsign"]}),
        (
            "LSTM",
            {
                "activations": ["Sigmoid", "LeakyRelu", "ScaledTanh"],
                "activation_alpha": [0.3, 1.5],
                "activation_beta": [0.7],
            },
        ),
    ],
)
def test_attributes(op_type, attrs):
    check_layer(op_type, **attrs)


def test_batch_first_layout():
    x, w, r, b, lengths, h = layer_inputs("GRU", 2)
    attrs = {"direction": "bidirectional", "outputs": 2}
    y, last = run_kernel("GRU", 14, x, w, r, b, lengths, h, **attrs)
    x, h = x.swapaxes(0, 1), h.swapaxes(0, 1)
    actual = run_kernel("GRU", 14, x, w, r, b, lengths, h, layout=1, **attrs)
    assert_same(actual, [y.transpose(2, 0, 1, 3), last.swapaxes(0, 1)])


def test_errors():
    x, w, r, b, lengths, _ = layer_inputs("GRU", 1)
    with pytest.raises(ValueError, match="sequence_lens must be between 0 and 5"):
        run_kernel("GRU", 14, x, w, r, b, lengths + 1)
    with pytest.raises(ValueError, match=r"W must have shape \(2, 12, 2\)"):
        run_kernel("GRU", 14, x, w, r, direction="bidirectional")
    with pytest.raises(ValueError, match="not 'Swish'"):
        run_kernel("GRU", 14, x, w, r, activations=["Swish", "Tanh"])
