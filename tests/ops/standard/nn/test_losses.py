import numpy as np
import pytest

from tests.ops.oracle import check, ints, run_kernel, sample


@pytest.mark.parametrize("op_type", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_weights_and_ignored_targets(op_type, reduction):
    inputs = sample(2, 4, 3), ints(0, 3, 1, 2, 1, 1).reshape(2, 3), np.abs(sample(4))
    check(op_type, 13, *inputs, ignore_index=1, reduction=reduction)


def test_a_target_must_be_a_class():
    with pytest.raises(IndexError, match="target -1 is not one of 4 classes"):
        run_kernel("SoftmaxCrossEntropyLoss", 13, sample(2, 4), ints(0, -1))
