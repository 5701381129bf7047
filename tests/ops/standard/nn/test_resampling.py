import numpy as np
import pytest

from graphkit.ops import resize_tables
from tests.ops.oracle import check, ints, run_kernel, sample

CLOSE = {"rtol": 1e-4, "atol": 1e-4}
TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]
METHODS = [
    {"nearest_mode": "round_prefer_floor"},
    {"nearest_mode": "round_prefer_ceil"},
    {"nearest_mode": "floor"},
    {"nearest_mode": "ceil"},
    {"mode": "linear"},
    {"mode": "cubic"},
    {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
]


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("method", METHODS, ids=str)
def test_resize(transform, method):
    x, roi = sample(1, 2, 10, 7), floats(0, 0, -0.13, 0.2, 1, 1, 0.8, 1.17)
    attrs = {"coordinate_transformation_mode": transform, "extrapolation_value": 9.0, **method}
    check("Resize", 19, x, roi, floats(1, 1, 0.7, 2.5), **CLOSE, **attrs)
    check("Resize", 19, x, roi, None, ints(1, 2, 23, 1), **CLOSE, **attrs)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("exclude_outside", [0, 1])
def test_antialias(mode, exclude_outside):
    attrs = {"mode": mode, "antialias": 1, "exclude_outside": exclude_outside}
    check("Resize", 18, sample(1, 2, 20, 7), None, None, ints(1, 2, 6, 9), **CLOSE, **attrs)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_opsets(mode):
    x, up = sample(1, 2, 5, 7), floats(1, 1, 2, 1.5)
    check("Upsample", 7, x, scales=up.tolist(), mode=mode, **CLOSE)
    check("Upsample", 9, x, up, mode=mode, **CLOSE)
    check("Resize", 10, x, floats(1, 1, 0.6, 1.7), mode=mode, **CLOSE)
    check("Resize", 11, x, floats(), floats(), ints(1, 2, 3, 9), mode=mode, **CLOSE)


def test_half_pixel_for_nearest_neighbours():
    attrs = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    check("Resize", 11, sample(1, 1, 5, 7, dtype=np.uint8), floats(), floats(1, 1, 0.6, 2), **attrs)


@pytest.mark.parametrize("nearest_mode", ["round_prefer_floor", "round_prefer_ceil"])
def test_rounding_does_not_break_a_tie(nearest_mode):
    check("Resize", 19, sample(28, 14), None, None, ints(38, 4), nearest_mode=nearest_mode)
    attrs = {"nearest_mode": nearest_mode, "coordinate_transformation_mode": "asymmetric"}
    check("Resize", 19, sample(28, 14), None, None, ints(8, 4), **attrs)


def test_tables_cover_only_the_axes_that_change():
    (table,) = resize_tables((3, 2), scales=floats(1, 2), mode="linear")
    assert table.axis == 1
    blended = (table.weights * floats(0, 4)[table.indices]).sum(axis=1)
    assert blended.tolist() == [0, 1, 3, 4]


@pytest.mark.parametrize(
    ("scales", "sizes", "attrs", "message"),
    [
        (None, None, {}, "exactly one of scales and sizes"),
        (floats(2), None, {}, "scales has 1 values for 2 axes"),
        (floats(1, -2), None, {}, "must be positive"),
        (None, ints(2, -1), {}, "cannot resize"),
        (None, ints(2, 2), {"axes": [1, -1]}, "name an axis twice"),
        (None, ints(2, 2), {"mode": "area"}, "is 'area'"),
    ],
)
def test_resize_errors(scales, sizes, attrs, message):
    with pytest.raises(ValueError, match=message):
        run_kernel("Resize", 19, sample(3, 4), None, scales, sizes, **attrs)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_grid_sample(mode, padding_mode, align_corners):
    attrs = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    check("GridSample", 16, sample(2, 3, 5, 4), sample(2, 6, 7, 2) / 2, **CLOSE, **attrs)


def test_affine_grid():
    check("AffineGrid", 20, sample(2, 3, 4), ints(2, 1, 3, 2, 4), **CLOSE)
