import numpy as np
import pytest

from tests.ops.oracle import assert_same, check, run_kernel, sample

CLOSE = {"rtol": 1e-4, "atol": 1e-5}


def statistics(*shape):
    scale, bias, mean, var = (sample(*shape, seed=seed) for seed in range(4))
    return scale, bias, mean, np.abs(var)


@pytest.mark.parametrize("opset", [7, 9, 15])
@pytest.mark.parametrize("shape", [(4, 3), (2, 3, 4, 5)])
def test_batch_norm(opset, shape):
    check("BatchNormalization", opset, sample(*shape), *statistics(3), **CLOSE)


def test_batch_norm_by_activation():
    check("BatchNormalization", 7, sample(2, 3, 4), *statistics(3, 4), spatial=0, **CLOSE)


@pytest.mark.parametrize(("opset", "attrs"), [(9, {"outputs": 5}), (15, {"training_mode": 1})])
def test_batch_norm_in_training(opset, attrs):
    attrs = {"outputs": 3, "momentum": 0.7} | attrs
    check("BatchNormalization", opset, sample(2, 3, 4), *statistics(3), **CLOSE, **attrs)


def test_batch_norm_names_a_wrong_parameter():
    with pytest.raises(ValueError, match=r"scale has shape \(4,\), for 3 channels"):
        run_kernel("BatchNormalization", 15, sample(2, 3, 4), *statistics(4))


def test_instance_and_group_norm():
    x = sample(2, 6, 5, 2)
    check("InstanceNormalization", 7, x, *statistics(6)[:2], **CLOSE)
    scale, bias = statistics(3)[:2]
    by_channel = check(
        "GroupNormalization", 21, x, scale.repeat(2), bias.repeat(2), num_groups=3, **CLOSE
    )
    assert_same(run_kernel("GroupNormalization", 18, x, scale, bias, num_groups=3), by_channel)


def test_half_precision_layer_norm_does_not_overflow():
    x, scale = sample(3, 4, 8, dtype=np.float16) * 1000, sample(4, 8, dtype=np.float16)
    check("LayerNormalization", 17, x, scale, axis=1, outputs=3, rtol=2e-3)


def test_layer_norm_of_data_far_from_zero():
    x, ones = sample(2, 64).round(), np.ones(64, np.float32)
    shifted = run_kernel("LayerNormalization", 17, x + 10_000, ones)
    assert_same(shifted, run_kernel("LayerNormalization", 17, x, ones))


def test_other_normalizations():
    x = sample(2, 6, 3, 3)
    check("RMSNormalization", 23, x, sample(3), axis=-2, **CLOSE)
    check("LpNormalization", 7, x, p=1, axis=1)
    check("MeanVarianceNormalization", 9, x, **CLOSE)
    check("LRN", 7, x, size=5, alpha=0.3, beta=0.6, **CLOSE)


def test_an_even_lrn_window_leans_forward():
    x = np.array([[[1], [2], [3]]], np.float32)
    (y,) = run_kernel("LRN", 13, x, size=2, alpha=2.0, beta=1.0, bias=0.0)
    np.testing.assert_allclose(y.ravel(), [1 / 5, 2 / 13, 3 / 9], rtol=1e-6)
