"""Shape, layout and padding operators."""

import itertools

import numpy as np
import pytest

from tests.ops.oracle import assert_same, check, ints, run_kernel, sample

X = sample(4, 1, 6).transpose(2, 1, 0)
WORDS = np.array([["a", "bb", ""], ["d", "é", "f"]], object)


@pytest.mark.parametrize(
    ("op_type", "opset", "inputs", "attrs"),
    [
        ("Shape", 7, [sample()], {}),
        ("Shape", 15, [X], {"start": -9, "end": -1}),
        ("Size", 7, [sample(0, 2)], {}),
        ("Reshape", 7, [X, ints(0, -1, 2)], {}),
        ("Reshape", 7, [sample(1, 1), ints()], {}),
        ("Reshape", 7, [sample(0, 6), ints(-1, 3)], {}),
        ("Reshape", 14, [sample(0, 3), ints(3, 0)], {"allowzero": 1}),
        ("Flatten", 7, [X], {"axis": 3}),
        ("Flatten", 13, [sample()], {"axis": 0}),
        ("Flatten", 11, [sample(0, 2, 3)], {"axis": -1}),
        ("Squeeze", 7, [X], {}),
        ("Squeeze", 11, [X], {"axes": [-2]}),
        ("Squeeze", 13, [X, ints()], {}),
        ("Unsqueeze", 11, [X], {"axes": [-1, 0]}),
        ("Unsqueeze", 13, [sample(), np.int64(0)], {}),
        ("Expand", 8, [X, ints(2, 1, 3, 1)], {}),
        ("Expand", 8, [X, ints(0, 1)], {}),
        ("Transpose", 7, [WORDS], {}),
        ("Concat", 7, [WORDS, WORDS[:, :0], WORDS], {"axis": 1}),
        ("Slice", 7, [X], {"starts": [1, -3], "ends": [99, -1], "axes": [0, 2]}),
        ("Slice", 10, [WORDS, ints(1), ints(2)], {}),
        ("Slice", 13, [X, ints(-1), ints(-(2**63)), ints(-1), ints(-2)], {}),
        ("Tile", 7, [WORDS, ints(2, 1)], {}),
        ("Tile", 7, [X, ints(1, 0, 2)], {}),
        ("DepthToSpace", 7, [sample(2, 8, 2, 3)], {"blocksize": 2}),
        ("DepthToSpace", 11, [sample(1, 18, 2, 1)], {"blocksize": 3, "mode": "CRD"}),
        ("SpaceToDepth", 7, [sample(2, 3, 4, 6)], {"blocksize": 2}),
        ("Trilu", 14, [sample(2, 3, 4), np.int64(-1)], {"upper": 0}),
        ("ReverseSequence", 10, [sample(3, 2, 2), ints(3, 0)], {}),
        ("Pad", 7, [X], {"pads": [1, 0, -1, 0, 2, 1], "value": 1.5}),
        ("Pad", 7, [X], {"pads": [2, 0, 1, 0, 0, 3], "mode": "reflect"}),
        ("Pad", 11, [sample(0, 2), ints(1, 0, 1, 1)], {}),
        ("Pad", 11, [ints(1, 2), ints(1, 1), np.int64(2**62 + 1)], {}),
        ("Pad", 13, [np.array([True]), ints(1, 1)], {}),
        ("Pad", 18, [X, ints(1, 2), None, ints(-1)], {"mode": "edge"}),
    ],
)
def test_matches_onnxruntime(op_type, opset, inputs, attrs):
    check(op_type, opset, *inputs, **attrs)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slice_clamps_its_bounds(step):
    for start, end in itertools.product([-9, -4, -1, 0, 2, 9], [-9, -4, 0, 3, 9]):
        check("Slice", 13, np.arange(4), ints(start), ints(end), ints(0), ints(step))


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_negative_pads_crop_first(mode):
    check("Pad", 19, sample(5, 6), ints(-1, 2, 2, -2), mode=mode)


def test_strings_are_padded_with_empty_strings():
    expected = np.array(["", "a", "bb"], object)
    assert_same(run_kernel("Pad", 13, WORDS[0], ints(1, -1)), [expected])


def test_split_forms():
    check("Split", 7, X, outputs=3)
    check("Split", 11, X, outputs=3, axis=-1, split=[1, 0, 3])
    check("Split", 13, X, ints(2, 4), outputs=2)
    check("Split", 18, sample(7), outputs=3, num_outputs=3)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "message"),
    [
        ("Reshape", [X, ints(5, -1)], {}, r"cannot reshape \[6,1,4\] to \[5,-1\]"),
        ("Reshape", [sample(0, 6), ints(0, -1)], {}, "cannot reshape"),
        ("Reshape", [X, ints(-2, 4)], {}, "no other negative size"),
        ("Reshape", [X, ints(6, 1, 4, 0)], {}, "copies an axis"),
        ("Squeeze", [X, ints(0)], {}, "its size is 6, not 1"),
        ("Unsqueeze", [X, ints(0, -5)], {}, "name an axis twice"),
        ("Expand", [X, ints(3)], {}, r"cannot broadcast \[6, 1, 4\] with \[3\]"),
        ("Transpose", [X], {"perm": [0, 0, 1]}, "does not permute 3 axes"),
        ("Concat", [X, X.T], {"axis": 1}, r"\[6, 1, 4\], \[4, 1, 6\] along axis 1"),
        ("Split", [X], {"outputs": 4}, "cannot split axis 0 of size 6"),
        ("Split", [X, ints(6)], {"outputs": 2}, "1 sizes for 2 outputs"),
        ("Slice", [X, ints(0), ints(1), ints(0), ints(0)], {}, "step for axis 0 is 0"),
        ("Slice", [X, ints(0), ints(1, 2)], {}, "same length"),
        ("Tile", [X, ints(2)], {}, "for 3 axes"),
        ("DepthToSpace", [sample(1, 3, 1, 1)], {"blocksize": 2}, "must be a multiple of 4"),
        ("SpaceToDepth", [sample(1, 1, 3, 2)], {"blocksize": 2}, "must be a multiple of 2"),
        ("ReverseSequence", [sample(2, 1), ints(3)], {}, r"values in \[0, 2\]"),
        ("Pad", [X, ints(1, 1)], {}, "needs 6 values"),
        ("Pad", [sample(2), ints(-2, -1)], {}, "remove more than there is"),
        ("Pad", [sample(0), ints(1, 1)], {"mode": "edge"}, "no elements to repeat"),
    ],
)
def test_errors_name_the_cause(op_type, inputs, attrs, message):
    with pytest.raises(ValueError, match=message):
        run_kernel(op_type, 13, *inputs, **attrs)
