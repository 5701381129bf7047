import numpy as np
import pytest

from tests.ops.oracle import check, ints, run_kernel, sample

# Inside, across the border, empty, and far outside.
REGIONS = np.array([[1, 2, 15, 11], [-6, -5, 30, 9], [4, 4, 4, 4], [60, 60, 70, 70]], np.float32)


@pytest.mark.parametrize("opset", [10, 16])
@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 1])
def test_roi_align(opset, mode, ratio):
    attrs = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5, "sampling_ratio": ratio}
    x = sample(2, 3, 8, 9)
    check("RoiAlign", opset, x, REGIONS, ints(0, 1, 1, 0), mode=mode, atol=1e-5, **attrs)


def test_roi_align_refuses_a_missing_image():
    with pytest.raises(IndexError, match="batch index 2 is outside a batch of 2"):
        run_kernel("RoiAlign", 16, sample(2, 3, 8, 9), REGIONS, ints(0, 1, 2, 0))


def test_max_roi_pool():
    rois = np.column_stack([np.array([0, 1, 1, 0], np.float32), REGIONS])
    check("MaxRoiPool", 7, sample(2, 3, 8, 9), rois, pooled_shape=[3, 2], spatial_scale=0.5)


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("limit", [0, 5, 2**62])
def test_non_max_suppression(centred, limit):
    boxes, scores = np.abs(sample(2, 60, 4)), sample(2, 3, 60).round()
    thresholds = np.array([0.2], np.float32), np.array([-1], np.float32)
    check(
        "NonMaxSuppression", 11, boxes, scores, ints(limit), *thresholds, center_point_box=centred
    )
