import numpy as np
import pytest

from tests.ops.oracle import assert_same, check, run_kernel, sample

ACTIVATIONS = [
    ("Relu", 7, {}),
    ("LeakyRelu", 7, {}),
    ("LeakyRelu", 16, {"alpha": 0.0}),
    ("LeakyRelu", 16, {"alpha": 1.5}),
    ("LeakyRelu", 16, {"alpha": -0.5}),
    ("Elu", 7, {"alpha": 0.7}),
    ("Selu", 7, {}),
    ("Celu", 12, {"alpha": 2.0}),
    ("Sigmoid", 7, {}),
    ("HardSigmoid", 7, {}),
    ("HardSwish", 14, {}),
    ("Swish", 24, {"alpha": 0.5}),
    ("Softplus", 7, {}),
    ("Softsign", 7, {}),
    ("Mish", 18, {}),
    ("Gelu", 20, {}),
    ("Gelu", 20, {"approximate": "tanh"}),
    ("ThresholdedRelu", 10, {}),
    ("Shrink", 9, {"bias": 0.25}),
]


@pytest.mark.parametrize(("op_type", "opset", "attrs"), ACTIVATIONS)
def test_activation_on_extreme_scalar_and_empty_inputs(op_type, opset, attrs):
    extremes = np.array([np.nan, 0, 1e-20, -200, 200, -1e30, 1e30], np.float32)
    for x in (sample(5, 8).T, extremes, sample(), sample(0)):
        check(op_type, opset, x, **attrs)


@pytest.mark.parametrize(("op_type", "opset", "attrs"), ACTIVATIONS)
def test_activation_keeps_its_dtype(op_type, opset, attrs):
    x = sample(16, dtype=np.float16)
    (single,) = run_kernel(op_type, opset, x.astype(np.float32), **attrs)
    assert_same(run_kernel(op_type, opset, x, **attrs), [single.astype(np.float16)])
    assert_same(run_kernel(op_type, opset, x.astype(float), **attrs), [single.astype(float)])


def test_integer_activations():
    check("Relu", 14, sample(9, dtype=np.int32))
    check("Shrink", 9, sample(9, dtype=np.int8), lambd=1.0, bias=1.0)


def test_prelu_broadcasts_and_at_opset_6_follows_channels():
    x, slope = sample(2, 3, 3), sample(3)
    expected = check("PRelu", 7, x, slope[:, None])
    assert_same(run_kernel("PRelu", 6, x, slope), expected)


def test_gelu_refuses_an_unknown_approximation():
    with pytest.raises(ValueError, match="is 'fast', but must be one of 'none', 'tanh'"):
        run_kernel("Gelu", 20, sample(2), approximate="fast")
