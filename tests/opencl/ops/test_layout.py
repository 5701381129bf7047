import numpy as np
import pytest

from tests.opencl.support import Cases, launches

HUGE = np.iinfo(np.int64).max


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_rearrangements(family, dtype):
    cases = Cases()
    op, x = cases.op, cases.random(2, 8, 6, 10, dtype=dtype)
    turned = op.Transpose(x, perm=[0, 3, 1, 2])
    cases.add(op.Transpose(x))
    cases.add(op.Reshape(turned, [2, 5, 2, 48]))
    cases.add(op.Flatten(turned, axis=2))
    cases.add(op.Slice(turned, [-1, 1, 99], [-HUGE, HUGE, 0], [1, 2, -1], [-3, 2, -1]))
    cases.add(op.Slice(x, [4], [2], [1]))
    cases.add(op.Expand(op.Unsqueeze(x, [2]), [3, 1, 1, 2, 1, 1]))
    cases.add(op.Tile(turned, [2, 1, 3, 1]))
    for part in op.Split(x, [3, 0, 7], axis=-1, outputs=3):
        cases.add(part)
    cases.add(
        op.Concat(x, op.Slice(x, [0], [0], [2]), op.Transpose(turned, perm=[0, 2, 3, 1]), axis=2)
    )
    cases.add(op.DepthToSpace(x, blocksize=2))
    cases.add(op.DepthToSpace(x, blocksize=2, mode="CRD"))
    cases.add(op.Identity(x))
    cases.check()


def test_old_forms_with_attributes():
    cases = Cases(opset=9)
    x = cases.random(1, 4, 6, 8)
    cases.add(cases.op.Slice(x, starts=[1, -3], ends=[3, 100], axes=[1, 3]))
    cases.add(cases.op.Squeeze(x, axes=[0]))
    cases.add(cases.op.Split(x, axis=2, outputs=2)[1])
    cases.add(cases.op.SpaceToDepth(x, blocksize=2))
    cases.add(cases.op.Dropout(x))
    cases.check()


def test_moves_fold_into_their_neighbours():
    cases = Cases()
    op, x = cases.op, cases.random(6, 20)
    left = op.Transpose(op.Reshape(x, [6, 4, 5]), perm=[1, 0, 2]).relu()
    right = op.Slice(op.Reshape(x, [4, 6, 5]), [1], [4], [2]).relu()
    cases.add(op.Concat(left, right, axis=2))
    cases.check()
    kernels = launches(cases.model, cases.feeds)
    assert kernels[:2] == [["Relu"], ["Relu"]]
    assert len(kernels) <= 3


def test_a_value_twice_in_one_concat():
    cases = Cases()
    part = cases.random(3, 5).relu()
    cases.add(cases.op.Concat(part, cases.random(3, 2), part, axis=1))
    cases.check()


@pytest.mark.parametrize("nested", [False, True], ids=["of all parts", "of the last result"])
def test_a_growing_concatenation_copies_each_part_at_most_once(nested, family):
    cases = Cases()
    parts = [cases.random(2, 5, 3)]
    joined = parts[0]
    for width in range(1, 7):
        parts.append(cases.weight(width, joined.shape[1]) @ joined.tanh())
        joined = cases.op.Concat(*([joined, parts[-1]] if nested else parts), axis=-2)
        cases.add(cases.op.ReduceMax(joined, [1]))
    cases.check()
    assert launches(cases.model, cases.feeds).count(["Concat"]) <= len(parts)


def test_concatenations_that_start_alike_and_then_differ():
    cases = Cases()
    a, b, c, d = (-cases.random(3, 3) for _ in range(4))
    pair = cases.op.Concat(a, b, axis=0)
    cases.add(pair)
    start = cases.op.Concat(b, a, axis=0)
    for parts, axis in [
        ([b, a, c, d], 0),
        ([b, a, d], 0),
        ([b, a, c], 1),
        ([start, c], 0),
        ([start, start], 0),
        ([start, pair], 1),
        ([pair, d], 0),
        ([b], 0),
    ]:
        cases.add(cases.op.Reshape(cases.op.Concat(*parts, axis=axis), [-1]).abs())
    cases.check()


def test_a_run_of_reshapes_and_transposes_is_one_copy():
    cases = Cases()
    image = cases.random(2, 4, 6, 5).transpose(0, 3, 1, 2)
    patches = image.reshape(20, 2, 3, 2).transpose(0, 2, 1, 3).reshape(2, 5, 6, 4)
    cases.add(patches.transpose(0, 3, 2, 1).reshape(8, 6, 5))
    cases.check()
    assert len(launches(cases.model, cases.feeds)) == 1
    # These reshapes cut across the axes in memory, at the start of a run and in its middle.
    cases.add(image.reshape(3, 80).transpose(1, 0).reshape(240))
    cases.add(image.reshape(10, 24).transpose(1, 0).reshape(16, 15).transpose(1, 0).reshape(240))
    cases.check()
