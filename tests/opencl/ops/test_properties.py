"""Seeded searches over shapes, layouts and attributes. Few dtypes, since each builds kernels."""

import math

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.opencl.ops.agreement import Agreement, ints

seeded = settings(
    max_examples=25,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
sizes = st.sampled_from([1, 2, 3, 7, 8, 17, 33])
shapes = st.lists(sizes, min_size=1, max_size=4).filter(lambda shape: math.prod(shape) < 20_000)
flags = st.integers(0, 1)


def strided(data, cases, shape, dtypes=("float32", "int64"), **limits):
    """A tensor of this shape whose axes lie in memory in any order."""
    order = data.draw(st.permutations(range(len(shape))))
    dtype = data.draw(st.sampled_from(dtypes))
    stored = cases.random(*[shape[axis] for axis in order], dtype=dtype, **limits)
    return cases.op.Transpose(stored, perm=np.argsort(order).tolist())


def axes_of(shape):
    return st.integers(-len(shape), len(shape) - 1)


@seeded
@given(data=st.data(), shape=shapes, first=flags, second=flags)
def test_reductions_and_scans(family, data, shape, first, second):
    cases = Agreement()
    x, axis = strided(data, cases, shape), data.draw(axes_of(shape))
    axes = data.draw(st.lists(axes_of(shape), unique_by=lambda axis: axis % len(shape)))
    cases.add(cases.op.ReduceMax(x, ints(*axes), keepdims=first, noop_with_empty_axes=second))
    cases.add(cases.op.CumSum(x, np.array(axis), exclusive=first, reverse=second))
    cases.add(cases.op.ArgMin(x, axis=axis, keepdims=first, select_last_index=second))
    cases.check()


@seeded
@given(st.data(), shapes, st.sampled_from(["constant", "reflect", "edge", "wrap"]))
def test_padding(data, shape, mode):
    cases = Agreement()
    pads = [data.draw(st.integers(-(size // 4), size // 2)) for size in shape * 2]
    cases.add(cases.op.Pad(strided(data, cases, shape), ints(*pads), mode=mode))
    cases.check()


@seeded
@given(
    st.data(),
    st.tuples(sizes, sizes, sizes, sizes, sizes),
    st.sampled_from(["nearest", "linear", "cubic"]),
    st.sampled_from(["half_pixel", "asymmetric", "align_corners"]),
)
def test_resizing(data, lengths, mode, transform):
    cases = Agreement()
    x = strided(data, cases, (1, *lengths[:3]), ["float32"])
    target = ints(1, lengths[0], *lengths[3:])
    attrs = {"mode": mode, "coordinate_transformation_mode": transform}
    cases.add(cases.op.Resize(x, None, None, target, **attrs))
    cases.check()


@seeded
@given(data=st.data(), shape=shapes, count=sizes, reduction=st.sampled_from(["none", "add"]))
def test_gathering_and_scattering(family, data, shape, count, reduction):
    cases = Agreement()
    x, axis = strided(data, cases, shape, ["float32"]), data.draw(axes_of(shape))
    picked = [data.draw(st.integers(1, size)) for size in shape]
    picked[axis] = count
    where = strided(data, cases, picked, ["int64"], low=-shape[axis], high=shape[axis])
    cases.add(cases.op.GatherElements(x, where, axis=axis))
    updates = strided(data, cases, picked, ["float32"])
    cases.add(cases.op.ScatterElements(x, where, updates, axis=axis, reduction=reduction))
    cases.check()
