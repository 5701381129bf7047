"""`attention` and `rotary` mean the same as one node and spelled out."""

import numpy as np
import pytest

import graphkit as gk
from tests.fluent.harness import NEWEST, check, sample

opsets = pytest.mark.parametrize("opset", [7, 11, 18, 23, NEWEST])


def attend(q, k, v, mask=True, causal=False, scale=None, past=0):
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * (scale or q.shape[-1] ** -0.5)
    scores = np.where(mask, scores, -np.inf) if np.asarray(mask).dtype == bool else scores + mask
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], past, bool), scores, -np.inf)
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return np.nan_to_num(powers / powers.sum(-1, keepdims=True)) @ v


def merged(x):
    return x.transpose(0, 2, 1, 3).reshape(x.shape[0], x.shape[2], -1)


def arrays(batch, length, total):
    mask = sample(batch, 1, 1, total) > 0
    mask[0] = False
    shapes = [(batch, 4, length, 8), (batch, 2, total, 8), (batch, 2, total, 6)]
    return [*(sample(*shape) / 3 for shape in shapes), mask, sample(length, total)]


@opsets
def test_attention(opset):
    def twice(x):
        return np.concatenate([x, x], 2)

    cases = [
        (lambda q, k, v, m, b: q.attention(k, v), lambda q, k, v, m, b: attend(q, k, v)),
        (lambda q, k, v, m, b: q.attention(q, q), lambda q, k, v, m, b: attend(q, q, q)),
        (lambda q, k, v, m, b: q.attention(k, v, m), lambda q, k, v, m, b: attend(q, k, v, m)),
        (
            lambda q, k, v, m, b: q.attention(k, v, b, True, scale=0.5),
            lambda q, k, v, m, b: attend(q, k, v, b, True, 0.5),
        ),
        (
            lambda q, k, v, m, b: q.attention(k, v, mask=b[:, :1]),
            lambda q, k, v, m, b: attend(q, k, v),
        ),
        (
            lambda q, k, v, m, b: q.attention(q, q, causal=True, past=(q, q))[0],
            lambda q, k, v, m, b: attend(q, twice(q), twice(q), True, True, None, q.shape[2]),
        ),
        (lambda q, k, v, m, b: q.attention(k, v, past=(k, v))[2], lambda q, k, v, m, b: twice(v)),
        (
            lambda q, k, v, m, b: merged(q).attention(merged(k), merged(v), m, heads=(4, 2)),
            lambda q, k, v, m, b: merged(attend(q, k, v, m)),
        ),
    ]
    shapes = [("B", 4, "S", 8), ("B", 2, "T", 8), ("B", 2, "T", 6), ("B", 1, 1, "T"), ("S", "T")]
    check(opset, cases, *arrays(2, 3, 5), resized=arrays(3, 1, 2), shapes=shapes, atol=1e-5)


def rotate(x, cos, sin, interleaved=False):
    pairs, y = cos.shape[-1], x.copy()
    a, b = (
        np.s_[0 : 2 * pairs : 2, 1 : 2 * pairs : 2]
        if interleaved
        else np.s_[:pairs, pairs : 2 * pairs]
    )
    cos, sin = cos[..., None, :, :], sin[..., None, :, :]
    y[..., a], y[..., b] = x[..., a] * cos - x[..., b] * sin, x[..., a] * sin + x[..., b] * cos
    return y


@opsets
def test_rotary(opset):
    cases = [
        (lambda x, c, s, p: x.rotary(c, s), lambda x, c, s, p: rotate(x, c, s)),
        (lambda x, c, s, p: x.rotary(c[None], s[None]), lambda x, c, s, p: rotate(x, c, s)),
        (lambda x, c, s, p: x.rotary(c, s, p), lambda x, c, s, p: rotate(x, c[p], s[p])),
        (
            lambda x, c, s, p: x.rotary(c[:, :3], s[:, :3], p[0], interleaved=True),
            lambda x, c, s, p: rotate(x, c[p[0], :3], s[p[0], :3], True),
        ),
        (
            lambda x, c, s, p: merged(x).rotary(c[:, :2], s[:, :2], heads=3),
            lambda x, c, s, p: merged(rotate(x, c[:, :2], s[:, :2])),
        ),
    ]
    given = [
        sample(2, 3, 3, 8),
        sample(3, 4),
        sample(3, 4, seed=1),
        np.array([[2, 0, 1], [1, 1, 0]]),
    ]
    shapes = [("B", 3, "S", 8), ("S", 4), ("S", 4), ("B", "S")]
    check(opset, cases, *given, shapes=shapes, atol=1e-5)


def test_each_is_one_node_from_opset_23_and_keeps_its_sizes_before():
    for opset in (18, 23):
        g = gk.Graph(opset=opset)
        q, kv = g.input("q", "float[B,4,S,8]"), g.input("kv", "float[B,2,S,8]")
        past, angles = g.input("past", "float[B,2,P,8]"), g.input("angles", "float[B,S,4]")
        mask = g.input("mask", "bool", ["B", 1, "S", "P + S"])
        y, keys, _ = q.rotary(angles, angles).attention(kv, kv, mask, True, past=(past, past))
        assert (y.shape, keys.shape) == (q.shape, ("B", 2, "P + S", 8))
    assert [node.op_type for node in g.nodes] == ["RotaryEmbedding", "Attention"]


def test_the_operators_own_arguments_still_work():
    g = gk.Graph(opset=23)
    x, past = g.input("x", "float[B,S,8]"), g.input("past", "float[B,2,P,4]")
    heads = {"q_num_heads": 2, "kv_num_heads": 2}
    _, keys, _ = x.attention(x, x, None, past, past, is_causal=1, outputs=3, **heads)
    assert keys.shape == ("B", 2, "P + S", 4)
    assert dict(keys.producer.attrs) == {"is_causal": 1, **heads}
    assert past.attention(K=past, V=past, softcap=2.0).producer.attrs["softcap"] == 2


@pytest.mark.parametrize("opset", [18, 23])
@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda x, flat: flat.attention(flat, flat), "heads="),
        (lambda x, flat: x.attention(x), "keys and values"),
        (lambda x, flat: x.attention(x, x, np.ones((5, 5), int)), "Cannot mix dtypes"),
        (lambda x, flat: x.attention(*[np.ones((1, 3, 5, 8), np.float32)] * 2), "not a multiple"),
        (lambda x, flat: x.rotary(flat, flat), r"pass cos\[\.\.\., :4\]"),
    ],
)
def test_refusals(opset, build, words):
    g = gk.Graph(opset=opset)
    with pytest.raises(gk.GraphError, match=words):
        build(g.input("x", "float[1,4,5,8]"), g.input("flat", "float[1,5,8]"))
    assert not g.nodes
