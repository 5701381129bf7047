import numpy as np
import pytest

from tests.ops.oracle import check, ints, run_kernel, sample

SEQUENCE = [sample(2, 3, seed=seed) for seed in range(3)]


@pytest.mark.parametrize("position", [-3, -1, 0, 2])
def test_positions_count_from_either_end(position):
    check("SequenceAt", 11, SEQUENCE, np.int32(position))
    check("SequenceErase", 11, SEQUENCE, np.int64(position))
    check("SequenceInsert", 11, SEQUENCE, sample(1), np.int64(position))


def test_building_and_measuring():
    check("SequenceInsert", 11, SEQUENCE, sample(1))
    check("SequenceInsert", 11, SEQUENCE, sample(1), np.int64(3))
    check("SequenceErase", 11, SEQUENCE)
    check("SequenceLength", 11, SEQUENCE)
    check("SequenceConstruct", 11, *SEQUENCE)
    check("SequenceEmpty", 11)


@pytest.mark.parametrize(
    ("split", "keepdims"), [([], 0), ([], 1), ([np.int64(2)], 1), ([ints(1, 0, 4)], 0)]
)
def test_split_to_sequence(split, keepdims):
    check("SplitToSequence", 11, sample(2, 5), *split, axis=-1, keepdims=keepdims)


@pytest.mark.parametrize("new_axis", [0, 1])
@pytest.mark.parametrize("axis", [0, -1])
def test_concat_from_sequence(axis, new_axis):
    check("ConcatFromSequence", 11, SEQUENCE, axis=axis, new_axis=new_axis)


def test_an_empty_sequence_is_not_an_empty_optional():
    assert run_kernel("Optional", 15) == [None]
    assert run_kernel("OptionalHasElement", 18, []) == [True]
    assert run_kernel("OptionalHasElement", 18, None) == [False]


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "message"),
    [
        ("SequenceAt", [SEQUENCE, np.int64(3)], {}, r"position 3 is out of range \[-3, 2\]"),
        ("SequenceInsert", [SEQUENCE, sample(), np.int64(-4)], {}, r"range \[-3, 3\]"),
        ("SequenceErase", [[]], {}, "for a sequence of 0"),
        ("SplitToSequence", [sample(2), np.int64(0)], {}, "must be positive"),
        ("ConcatFromSequence", [[]], {"axis": 0}, "the sequence is empty"),
        ("OptionalGetElement", [None], {}, "the optional is empty"),
    ],
)
def test_errors_name_the_cause(op_type, inputs, attrs, message):
    with pytest.raises((IndexError, ValueError), match=message):
        run_kernel(op_type, 18, *inputs, **attrs)
