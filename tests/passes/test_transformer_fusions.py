"""RMSNormalization, RotaryEmbedding and Attention, and their near misses."""

import numpy as np
import pytest

import graphkit as gk
from tests import decoder
from tests.passes.oracle import op_types, optimized, sample_feeds

STEPS = [(2, 5, 0), (1, 1, 4), (2, 3, 2)]


def counts(model, *operators):
    return [op_types(model).split().count(operator) for operator in operators]


def optimized_layer(model):
    return optimized(model, *(decoder.step_feeds(model, *step) for step in STEPS))


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"rotate": decoder.by_pair, "transpose": decoder.transposed_as_a_stack},
        {"interleaved": True, "key_heads": 4, "hidden": -1e4},
        {"rotated": 4, "key_heads": 1},
        {"rotated": 4, "rotate": decoder.by_pair, "interleaved": True},
        {"score": lambda s, m: (s / 4 / 1.5).tanh() * 1.5 + m},
        {"score": lambda s, m: (m < 0).where(decoder.LOWEST, s)},
        {"score": lambda s, m: s + m.graph["angles"].reduce_sum([2]).unsqueeze(1) + m},
    ],
    ids=lambda form: "-".join(form),
)
def test_a_layer_becomes_three_nodes(form):
    """The padding of every second sample sees no key, and must still give the same outputs."""
    after = optimized_layer(decoder.layer(**form))
    assert counts(after, "Attention", "RotaryEmbedding", "MatMul", "Neg") == [1, 2, 0, 0]
    assert {value.producer.op_type for value in after.graph.outputs} == {"Attention"}


def test_nothing_is_fused_before_opset_23():
    after = optimized_layer(decoder.layer(opset=22))
    assert counts(after, "Softmax", "Neg") == [1, 2]


@pytest.mark.parametrize(
    "score",
    [
        lambda s, m: (s + m / 1e35) * 0.5,
        lambda s, m: s * -0.5 + m,
        lambda s, m: s * (m + 1).relu(),
        lambda s, m: (m < 0).where(-9.0, s),
        lambda s, m: s.tanh() * -2,
        lambda s, m: s + s,
        lambda s, m: s.graph.output(s * 0.5, "scores") + m,
    ],
)
def test_scores_that_the_operator_cannot_give(score):
    after = optimized_layer(decoder.layer(score=score))
    assert counts(after, "Attention", "RotaryEmbedding") == [0, 2]


@pytest.mark.parametrize(
    ("shapes", "fused"),
    [
        (["N,2,M,4", "N,2,4,5", "N,2,5,3", "N,1,1,5"], 1),
        (["N,2,M,4", "N,2,4,5", "N,2,5,3", "M,1"], 1),
        (["N,2,M,4", "1,2,4,5", "N,2,5,3", "5"], 0),
        (["N,1,M,4", "N,2,4,5", "N,2,5,3", "5"], 0),
        (["1,2,M,4", "1,2,4,5", "1,2,5,3", "N,1,1,5"], 0),
        (["N,2,1,4", "N,2,4,5", "N,2,5,3", "M,5"], 0),
        (["N,M,4", "N,4,5", "N,5,3", "5"], 0),
    ],
)
def test_only_a_mask_may_broadcast(shapes, fused):
    g = gk.Graph(opset=23)
    q, k, v, mask = (g.input(name, f"float[{x}]") for name, x in zip("qkvm", shapes, strict=True))
    g.output((q * 0.5 @ k + mask).softmax(-1) @ v, "y")
    model = gk.Model(g)
    after = optimized(model, sample_feeds(model), sample_feeds(model, N=1, M=2))
    assert counts(after, "Attention") == [fused]


def test_a_present_that_is_read_earlier_stays_a_concat():
    def score(scores, mask):
        keys = scores.graph.find("Concat")[-1].outputs[0]
        return scores + (mask + keys.reduce_mean())

    after = optimized_layer(decoder.layer(score=score, key_heads=4, hidden=-1e4))
    assert counts(after, "Attention") == [1]
    assert after.graph["present_v"].producer.op_type == "Concat"


@pytest.mark.parametrize(
    ("x", "table", "is_doubled", "fused"),
    [
        ("N,2,M,8", "M,4", True, 1),
        ("N,M,2,8", "1,M,1,4", True, 1),
        ("N,2,M,8", "N,1,1,4", True, 1),
        ("N,2,M,8", "M,8", False, 0),
        ("N,2,M,8", "2,M,4", True, 0),
        ("1,2,M,8", "N,1,M,4", True, 0),
        ("N,M,8", "M,4", True, 0),
    ],
)
def test_rotary_tables(x, table, is_doubled, fused):
    g = gk.Graph(opset=23)
    x, angles = g.input("x", f"float[{x}]"), g.input("angles", f"float[{table}]")
    angles = angles.concat(angles, axis=-1) if is_doubled else angles
    g.output(decoder.by_feature(x, angles.cos(), angles.sin()), "y")
    model = gk.Model(g)
    after = optimized(model, sample_feeds(model), sample_feeds(model, N=1, M=2))
    assert counts(after, "RotaryEmbedding") == [fused]


@pytest.mark.parametrize(
    ("axis", "scale", "opset", "left"),
    [
        (-1, (6,), 23, "RMSNormalization"),
        (-1, (4, 1), 23, "RMSNormalization Mul"),
        (1, (6,), 23, "Pow ReduceMean Add Sqrt Reciprocal Mul Mul"),
        (-1, (6,), 22, "Pow ReduceMean Add Sqrt Reciprocal Mul Mul"),
    ],
)
def test_rms_norm(axis, scale, opset, left):
    g = gk.Graph(opset=opset)
    x, weight = g.input("x", "float[N,4,6]"), np.random.default_rng(0).random(scale, np.float32)
    g.output(weight * (x * ((x**2).reduce_mean([axis]) + 1e-3).sqrt().reciprocal()), "y")
    assert op_types(optimized(gk.Model(g))) == left
