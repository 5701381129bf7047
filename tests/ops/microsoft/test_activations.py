import numpy as np
import pytest

from tests.ops.microsoft.oracle import Fed, assert_like_onnxruntime, one_node

X = Fed(np.random.default_rng(0).standard_normal((2, 8), np.float32), ("N", 8))


@pytest.mark.parametrize("opset", [11, 20])
def test_gelu(opset, provider):
    assert_like_onnxruntime(*one_node("Gelu", X, opset=opset), [provider])
