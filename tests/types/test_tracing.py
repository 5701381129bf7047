import math
import random
import struct

import numpy as np
import pytest

from graphkit.types.tracing import Trace, defer, for_each_shape, greatest, keep, present_value


def traced(function, *sizes):
    """`function` as a replay: from other sizes to its result, or to None if a guard fails."""
    trace = Trace(list(sizes), range(len(sizes)))
    with trace.recording():
        kept = keep(function(*trace.sizes))
    assert kept.value == function(*sizes)
    replay = trace.compiled()
    return lambda *others: None if (values := replay(list(others))) is None else kept.at(values)


def test_arithmetic_serves_every_size():
    def work(a, b):
        return a * b + 3, -(-a // 4), a % b, math.prod([a, b, 6]) // (2 * b), sum([a, b]) - a

    replay = traced(work, 5, 7)
    assert all(replay(a, b) == work(a, b) for a in range(2, 30) for b in range(2, 30))


def test_what_cancels_is_a_plain_number():
    trace = Trace([5, 7], {0, 1})
    with trace.recording():
        a, b = trace.sizes
        assert [type(x) for x in (a * b * 384 // (32 * b * a), a + 1 - a, 8 * a % 4)] == [int] * 3


def test_a_comparison_holds_a_replay_to_its_branch():
    replay = traced(lambda a: [min(a, 8) * 2], 5)
    assert [replay(a) for a in (0, 1, 2, 8, 9)] == [None, None, [4], [16], None]


def test_equal_sizes_are_taken_for_one():
    replay = traced(lambda a, b: [a + b], 5, 5)
    assert (replay(6, 6), replay(6, 7)) == ([12], None)


@pytest.mark.parametrize(
    "use",
    [
        lambda a: len(range(a)),
        lambda a: list(range(99))[a],
        lambda a: len([0] * a),
        lambda a: {5: 1}.get(a, 0),
        lambda a: f"{a} {(a,)}",
        lambda a: 0.5 * a + a / 2,
        lambda a: 1 << a.bit_length(),
        lambda a: struct.pack("i", a),
        lambda a: np.zeros((a, 2)).size,
        lambda a: np.array([a], np.int64).tobytes(),
        lambda a: (np.arange(3) * a).tolist(),
    ],
)
def test_any_other_use_pins_that_size_alone(use):
    replay = traced(lambda a, b: [use(a), b], 5, 7)
    assert (replay(6, 7), replay(5, 9)) == (None, [use(5), 9])


def test_deferred_calls_are_made_again():
    @for_each_shape
    def halves(size):
        return min(size, 4), [size.bit_length()]

    replay = traced(lambda a: [defer(struct.pack, "i", a + 1), halves(a), greatest(a, 9) * 2], 5)
    assert replay(3) == [struct.pack("i", 4), (3, [2]), 18]
    assert replay(64) == [struct.pack("i", 65), (4, [7]), 128]


def test_text_never_becomes_code():
    text = "') or __import__('os').abort() or ('"
    assert traced(lambda a: [defer("{}{}".format, text, a)], 5)(6) == [f"{text}6"]


def test_a_size_that_outlives_its_trace_is_refused():
    trace = Trace([5], {0})
    with trace.recording():
        (size,) = trace.sizes
        assert size + 1 > 3
    assert present_value(size) == 5
    for use in (int, lambda a: a + 1, lambda a: a > 3):
        with pytest.raises(RuntimeError, match="outside its trace"):
            use(size)


@pytest.mark.parametrize("seed", range(20))
def test_a_replay_is_right_or_refuses(seed):
    steps = [
        lambda x, y: x + y,
        lambda x, y: x - y,
        lambda x, y: x * y % 1000,
        lambda x, y: x // y if y else 3,
        lambda x, y: 100 % y if y else x,
        lambda x, y: abs(x) + np.int64(2),
        lambda x, y: x if x * 2 >= y else -y,
    ]

    def work(*sizes):
        rng, values = random.Random(seed), [*sizes, 3, -2]
        for _ in range(8):
            values.append(rng.choice(steps)(rng.choice(values), rng.choice(values)))
        return values

    replay = traced(work, 5, 12)
    results = {(a, b): replay(a, b) for a in range(16) for b in range(16)}
    assert all(result in (None, work(*sizes)) for sizes, result in results.items())
    assert results[5, 12] is not None


def test_arithmetic_too_long_to_multiply_out_serves_every_size():
    def work(a, b, c):
        volume = math.prod([size + 1 for size in (a, b, c, a // 2, b // 2, c // 2)])
        return volume, volume // (a + b), [1] if volume > a * b * c else [2]

    replay = traced(work, 5, 7, 9)
    assert all(replay(a, 30, a + 1) == work(a, 30, a + 1) for a in range(2, 20))
