import numpy as np
import pytest

from tests.opencl.support import Cases, sample


def test_softmax_family(family):
    cases = Cases()
    for shape, axis in [((1,), 0), ((3, 1000), 1), ((2, 5, 7), 1), ((300, 3), -1)]:
        x = cases.random(*shape)
        for name in ("Softmax", "LogSoftmax", "Hardmax"):
            cases.add(cases.op(name, x, axis=axis))
    extreme = np.array([[1e4, 1e4 - 1, -np.inf], [-1e30, -1e30, -1e30]], np.float32)
    cases.add(cases.op.Softmax(cases.feed(extreme)))
    cases.add(cases.op.Hardmax(cases.feed(extreme)))
    cases.check()


def test_softmax_before_opset_13_flattens_the_later_axes():
    cases = Cases(opset=11)
    x = cases.random(2, 3, 5)
    cases.add(cases.op.Softmax(x))
    cases.add(cases.op.Softmax(cases.op.Transpose(x), axis=1))
    cases.check()


def test_layer_and_rms_normalization(family):
    cases = Cases(opset=23)
    for shape, axis in [((3, 387), -1), ((2, 3, 5), 1), ((4, 1), 1)]:
        x, scale, bias = (
            cases.random(*shape),
            cases.weight(*shape[axis:]),
            cases.random(*shape[axis:]),
        )
        for outlet in cases.op.LayerNormalization(x, scale, bias, axis=axis, outputs=3):
            cases.add(outlet)
        cases.add(cases.op.RMSNormalization(x, scale, axis=axis, epsilon=0.1))
    cases.check()


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_other_float_types(dtype):
    cases = Cases()
    x = cases.random(3, 21, dtype=dtype)
    cases.add(cases.op.Softmax(x))
    cases.add(cases.op.LayerNormalization(x, cases.weight(21, dtype=dtype)))
    cases.check()


def test_a_tiny_log_probability_and_a_very_long_row_stay_accurate():
    cases = Cases()
    logits = np.array([[0, -20]], np.float32)
    cases.add(cases.op.LogSoftmax(cases.feed(logits))[:, 0], -np.exp(logits[:, 1]))
    long = np.full(4_000_000, -0.1, np.float32)
    long[0] = 0
    weights = np.exp(long.astype(np.float64))
    cases.add(cases.op.Softmax(cases.feed(long)), (weights / weights.sum()).astype(np.float32))
    cases.check()


def test_a_large_mean_does_not_swamp_the_variance():
    cases = Cases()
    x = sample((2, 64)) + 1000
    exact = x.astype(np.float64) - x.mean(1, np.float64, keepdims=True)
    exact /= np.sqrt(exact.var(1, keepdims=True) + 1e-5)
    cases.add(cases.op.LayerNormalization(cases.feed(x), np.ones(64, "f")), exact.astype("f"))
    cases.check(tolerance=2e-4)
