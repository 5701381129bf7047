import numpy as np
import pytest

import graphkit as gk
from tests.opencl.ops.agreement import Agreement, ints
from tests.opencl.support import launches, require_float64, run_on_opencl


def floats(*values):
    return np.array(values, np.float32)


def test_every_padding_mode():
    cases = Agreement()
    for x in (cases.random(3, 4, 19), cases.turned(3, 4, 19)):
        for mode in ("constant", "reflect", "edge", "wrap"):
            cases.add(cases.op.Pad(x, ints(1, 0, 11, 2, 3, 1), cases.random(), mode=mode))
            cases.add(cases.op.Pad(x, ints(2, -1, -3, 1), None, ints(-1, 1), mode=mode))
            cases.add_alone(cases.op.Pad(x, ints(0, 9, 0, 0, 7, 0), mode=mode))
    cases.add(cases.op.Pad(cases.random(2, 0), ints(0, 1, 1, 2), cases.random()))
    cases.add_alone(cases.op.Pad(cases.random(3), ints(-5, 4)))
    cases.check()


def test_old_forms_and_other_dtypes():
    cases = Agreement(opset=7)
    x = cases.random(1, 2, 3, 5)
    cases.add(cases.op.Pad(x, pads=[0, 0, 1, 2, 0, 1, 0, 3], value=1.5))
    for mode in ("nearest", "linear"):
        cases.add(cases.op.Upsample(x, scales=[1.0, 1.0, 2.0, 2.5], mode=mode))
    cases.check()
    cases = Agreement()
    cases.add(cases.op.Pad(cases.random(2, 9, dtype=bool), ints(1, 1, 0, 2)))
    halves = cases.random(1, 1, 5, 9, dtype=np.float16)
    cases.add(cases.op.Resize(halves, None, floats(1, 1, 2, 2), mode="linear"))
    cases.check()


def test_blended_integers():
    require_float64()
    cases = Agreement()
    pixels = cases.random(1, 1, 5, 9, dtype=np.uint8, high=256)
    cases.add_alone(cases.op.Resize(pixels, None, floats(1, 1, 2, 2), mode="cubic"))
    cases.check()


def test_resize():
    cases = Agreement()
    channels_last = cases.op.Transpose(cases.random(2, 7, 10, 11), perm=[0, 3, 1, 2])
    for x in (cases.random(2, 11, 7, 10), channels_last):
        for mode in ("nearest", "linear", "cubic"):
            cases.add(cases.op.Resize(x, None, floats(1, 1, 2, 1.5), mode=mode))
            crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "mode": mode}
            box, sizes = floats(0, 0, -0.31, 0.2, 1, 1, 0.9, 1.33), ints(2, 11, 6, 13)
            cases.add(cases.op.Resize(x, box, None, sizes, extrapolation_value=7.0, **crop))
        cases.add(cases.op.Resize(x, None, None, ints(2, 11, 3, 3), mode="linear", antialias=1))
    volume = cases.random(1, 2, 3, 4, 5)
    cases.add(cases.op.Resize(volume, None, floats(1, 1, 2, 2, 2), mode="linear"))
    cases.check()


def test_what_follows_a_resize_runs_in_its_kernel():
    cases = Agreement()
    doubled = cases.op.Resize(cases.random(1, 2, 3, 3), None, floats(1, 1, 2, 2))
    cases.add(cases.op.Add(doubled, cases.random(1, 2, 6, 6)))
    cases.check()
    assert launches(cases.model, cases.feeds) == [["Resize", "Add"]]


def test_nothing_to_reflect_is_an_error():
    cases = Agreement()
    cases.add(cases.op.Pad(cases.random(2, 0), ints(0, 1, 0, 1), mode="reflect", name="mirror"))
    with pytest.raises(gk.RunError, match=r"'mirror'.*no elements"):
        run_on_opencl(cases.model, cases.feeds)
