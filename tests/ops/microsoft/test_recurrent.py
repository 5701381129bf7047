import numpy as np
import pytest

import graphkit as gk
from tests.ops.microsoft.oracle import Fed, assert_like_onnxruntime, integers, normal, one_node


@pytest.mark.parametrize(("direction", "scales"), [("reverse", (1,)), ("bidirectional", (2, 16))])
def test_lstm_with_weights_in_bytes(direction, scales, provider):
    count, scale = scales[0], np.abs(normal(*scales)) * 0.003 + 0.002
    weights = [integers(np.int8, count, rows, 16, limit=60) for rows in (6, 4)]
    model, feeds = one_node(
        "DynamicQuantizeLSTM", Fed(normal(5, 2, 6), ("S", "B", 6)), *weights, normal(count, 32),
        None, None, None, None, *[scale, np.zeros(scales, np.int8)] * 2,
        outputs=3, hidden_size=4, direction=direction,
    )  # fmt: skip
    # ONNX Runtime also rounds the input and each step's state to 8 bits.
    assert_like_onnxruntime(model, feeds, [provider], 2e-2)


@pytest.mark.parametrize(
    ("length", "has_past", "attributes"),
    [(5, False, {}), (1, True, {"activation": "silu"}), (3, True, {"dilation": 2})],
)
def test_causal_convolution(length, has_past, attributes):
    past = Fed(normal(2, 4, 2 * attributes.get("dilation", 1))) if has_past else None
    inputs = Fed(normal(2, 4, length), (2, 4, "S")), normal(4, 1, 3), normal(4), past
    assert_like_onnxruntime(*one_node("CausalConvWithState", *inputs, outputs=2, **attributes))


def test_a_window_of_states_is_refused_by_name():
    inputs = Fed(normal(2, 4, 5)), normal(4, 1, 3)
    model, _ = one_node("CausalConvWithState", *inputs, outputs=2, state_window=2)
    with pytest.raises(gk.GraphError, match=r"CausalConvWithState.*state_window"):
        model.into_session()
