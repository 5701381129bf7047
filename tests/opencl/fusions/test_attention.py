import numpy as np
import pytest

from tests.opencl.support import Cases, launches, opencl_session, sample, use_kernels


def attend(cases, queries, keys, depth, value_depth, mask, heads=3, shared_heads=False):
    op = cases.op
    key_heads = 1 if shared_heads else heads
    q = op.Transpose(cases.random(2, queries, heads, depth), perm=[0, 2, 1, 3])
    k = op.Transpose(cases.random(2, keys, key_heads, depth), perm=[0, 2, 3, 1])
    weights = op.Softmax(q @ k / depth**0.5 + mask)
    mixed = weights @ cases.random(2, key_heads, keys, value_depth)
    return op.Reshape(op.Transpose(mixed, perm=[0, 2, 1, 3]), [2, queries, -1]), weights


def test_shapes_and_masks(family):
    cases = Cases()
    for queries, keys, depth, value_depth in [
        (1, 1, 1, 1),
        (2, 75, 13, 11),
        (5, 9, 7, 3),
        (67, 133, 16, 13),
    ]:
        for mask in [cases.random(2, 1, 1, keys), cases.random(queries, keys)]:
            cases.add(attend(cases, queries, keys, depth, value_depth, mask)[0])
    cases.add(attend(cases, 4, 6, 8, 8, cases.random(6), shared_heads=True)[0])
    cases.check()
    fused = ["MatMul", "Div", "Add", "Softmax", "MatMul"]
    assert launches(cases.model, cases.feeds) == [fused] * 9


def test_whole_blocks_of_masked_keys(family):
    cases = Cases()
    mask = np.zeros((5, 300), np.float32)
    mask[0, :270] = -np.inf
    mask[1] = np.finfo(np.float32).min
    mask[2, 1:] = -np.inf
    for queries in (3, 5):
        cases.add(attend(cases, queries, 300, 4, 4, cases.feed(mask[:queries]))[0])
    cases.check()


def test_heads_folded_into_the_batch_and_a_guard_against_nan(family):
    cases = Cases()
    op = cases.op
    mask = sample((2, 1, 5, 7))
    mask[1, 0, 2] = -np.inf
    scores = op.Reshape(cases.random(6, 5, 4) @ cases.random(6, 4, 7) * 0.5, [2, 3, 5, 7])
    weights = op.Softmax(op.Reshape(scores + cases.feed(mask), [6, 5, 7]))
    cases.add(op.Where(op.IsNaN(weights), np.float32(0), weights) @ cases.random(6, 7, 4))
    cases.check()
    assert len(launches(cases.model, cases.feeds)) == 1


def test_scaled_queries_and_keys_need_no_launch_of_their_own(family):
    cases = Cases()
    for q, k in [
        (cases.random(2, 5, 4) * 0.6, cases.random(2, 4, 7) * np.float32([0.7])),
        (cases.random(2, 5, 4) / 3.0, cases.random(2, 4, 7)),
        [cases.random(2, 7, 7) * 0.5] * 2,
    ]:
        cases.add(cases.op.Softmax(q @ k) @ cases.random(2, 7, 3))
    cases.check()
    assert len(launches(cases.model, cases.feeds)) == 3


def test_scaling_that_cannot_move_to_the_scores():
    cases = Cases()
    huge = [cases.feed(sample(shape) * 1e25) * 1e-25 for shape in [(2, 5, 4), (2, 4, 7)]]
    read_twice = cases.random(2, 5, 4) * 0.5
    cases.add(-read_twice)
    for q, k in [huge, (read_twice, cases.random(4, 7) * np.float32([[[0.5]]]))]:
        cases.add(cases.op.Softmax(q @ k) @ cases.random(2, 7, 3))
    cases.check()


def test_without_shortcuts_a_factor_stays_on_the_queries():
    cases = Cases()
    q, k = (cases.feed(np.full((2, 2), 3e19, np.float32)) for _ in range(2))
    cases.add(cases.op.Softmax((q * 0.01) @ k) @ cases.feed(np.eye(2, dtype=np.float32)))
    (y,) = opencl_session(cases.model, math_shortcuts=False).run(cases.feeds).values()
    np.testing.assert_array_equal(y, np.full((2, 2), 0.5))


def test_deep_heads(family):
    cases = Cases()
    for depth, value_depth in [(40, 70), (256, 130)]:
        cases.add(attend(cases, 70, 67, depth, value_depth, cases.random(67), heads=2)[0])
    cases.check()
    assert len(launches(cases.model, cases.feeds)) == 2


def test_a_boolean_mask_in_float16():
    cases = Cases()
    q, k, v = (sample((2, 9, 8), "float16", seed) for seed in range(3))
    allowed = np.tri(9, dtype=bool)
    scores = cases.feed(q) @ cases.op.Transpose(cases.feed(k), perm=[0, 2, 1])
    masked = cases.op.Where(allowed, scores, np.float16(-np.inf))
    weights = np.exp(q.astype(float) @ k.swapaxes(1, 2)) * allowed
    expected = weights / weights.sum(-1, keepdims=True) @ v
    cases.add(cases.op.Softmax(masked) @ cases.feed(v), expected.astype(np.float16))
    cases.check()


def test_what_cannot_be_fused_is_still_right():
    cases = Cases()
    for outlet in attend(cases, 5, 6, 4, 4, cases.random(6)):
        cases.add(outlet)
    cases.add(attend(cases, 2, 3, 300, 4, cases.random(3))[0])
    scores = cases.random(2, 5, 4) @ cases.random(2, 4, 5)
    cases.add(cases.op.Softmax(scores, axis=1) @ cases.random(2, 5, 3))
    cases.check()


@pytest.mark.parametrize("kernels", ["avx512", "neon", "narrow"])
def test_every_vector_width(kernels, monkeypatch):
    use_kernels(monkeypatch, kernels)
    cases = Cases()
    mixed = attend(cases, 37, 21, 10, 19, cases.random(21))[0]
    hidden = cases.op.Gelu(mixed @ cases.weight(57, 70))
    cases.add(cases.op.LayerNormalization(hidden, cases.weight(70)))
    cases.check()
