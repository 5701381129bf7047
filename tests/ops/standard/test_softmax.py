import numpy as np
import pytest

from tests.ops.oracle import check, run_kernel, sample

pytestmark = pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax", "Hardmax"])


@pytest.mark.parametrize("opset", [7, 11, 13])
@pytest.mark.parametrize("attrs", [{}, {"axis": 0}, {"axis": 1}, {"axis": -1}])
def test_old_opsets_flatten_and_new_ones_do_not(op_type, opset, attrs):
    check(op_type, opset, sample(4, 3, 2).T * 30, **attrs)


@pytest.mark.parametrize("opset", [11, 13])
def test_empty_and_masked_inputs(op_type, opset):
    check(op_type, opset, sample(0, 3))
    check(op_type, opset, sample(3, 0))
    check(op_type, opset, np.array([[1, -np.inf, 1, -3e38]], np.float32))


def test_a_missing_axis_is_named(op_type):
    with pytest.raises(ValueError, match="axis 2 is out of range for rank 2"):
        run_kernel(op_type, 13, sample(2, 2), axis=2)
