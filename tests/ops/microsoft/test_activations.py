import numpy as np
import pytest

import graphkit as gk
from tests.ops.microsoft.oracle import assert_like_onnxruntime, batch, normal, one_node

X = batch(3 * normal(2, 3, 8))


@pytest.mark.parametrize("opset", [11, 20])
def test_gelu(opset, provider):
    assert_like_onnxruntime(*one_node("Gelu", X, opset=opset), [provider])


@pytest.mark.parametrize("opset", [11, 24])
@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("BiasGelu", [normal(8)], {}),
        ("FastGelu", [], {}),
        ("FastGelu", [normal(8)], {}),
        ("QuickGelu", [], {}),
        ("QuickGelu", [], {"alpha": 1.0}),
        ("QuickGelu", [], {"alpha": -0.5}),
    ],
)
def test_its_relatives(op_type, inputs, attributes, opset):
    model, feeds = one_node(op_type, X, *inputs, opset=opset, **attributes)
    assert_like_onnxruntime(model, feeds, tolerance=1e-5)


def test_a_bias_of_the_wrong_length_is_named():
    with pytest.raises(gk.GraphError, match=r"BiasGelu.*\[7\].*\[8\]"):
        one_node("BiasGelu", X, np.ones(7, np.float32))
