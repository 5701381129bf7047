import numpy as np
import pytest

import graphkit as gk
from graphkit.edit.idioms.rotary import repeats_for_pairs, rotary_at
from tests.decoder import by_feature, by_pair, joined


def operands(columns):
    g = gk.Graph()
    return g.input("x", "float[B,3,S,8]"), *(g.input(n, f"float[S,{columns}]") for n in "cs")


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("size", [8, 4])
@pytest.mark.parametrize("rotate", [by_feature, by_pair])
def test_each_spelling(rotate, size, interleaved):
    x, cos, sin = operands(size if rotate is by_feature else size // 2)
    found = rotary_at(rotate(x, cos, sin, interleaved).producer)
    assert (found.x, found.cos, found.sin) == (x, cos, sin)
    assert (found.size, found.interleaved) == (size, interleaved)
    assert found.is_per_feature == (rotate is by_feature)
    assert set(found.nodes) == set(x.graph.nodes)


def test_halves_from_a_split_of_part_of_a_wider_value():
    x, cos, sin = operands(4)
    first, second = (part := x[..., 2:6]).split(2, axis=-1)
    assert rotary_at((sin * (second * -1).concat(first, axis=3) + cos * part).producer).x is part


@pytest.mark.parametrize(
    "swap",
    [
        lambda x: joined(x[..., 4:], x[..., :4], False),
        lambda x: joined(x[..., 4:], -x[..., :4], False),
        lambda x: joined(-x[..., :4], x[..., 4:], False),
        lambda x: joined(-x[..., 3:], x[..., :3], False),
        lambda x: joined(-x[..., 4:], x[..., :4], True),
        lambda x: joined(-x[..., 1::2], x[..., ::2], False),
        lambda x: joined(-x[..., 4:], x.relu()[..., :4], False),
        lambda x: joined(-x[..., :3:-1], x[..., :4], False),
        lambda x: (-x[:, 1:]).concat(x[:, :1], axis=1),
    ],
)
def test_lookalikes(swap):
    x, cos, sin = operands(8)
    assert rotary_at((x * cos + swap(x) * sin).producer) is None


def test_both_halves_must_have_the_same_tables_and_the_rest_must_be_the_rest():
    x, cos, sin = operands(2)
    a, b = x[..., :2], x[..., 2:4]
    real, imaginary = a * cos - b * sin, a * sin + b * cos
    assert rotary_at(real.concat(imaginary, x[..., 4:], axis=3).producer).size == 4
    assert rotary_at(real.concat(imaginary, x[..., :4], axis=3).producer) is None
    assert rotary_at(real.concat(a * cos + b * sin, x[..., 4:], axis=3).producer) is None


TWICE = np.tile(np.random.default_rng(0).standard_normal((9, 4), np.float32), 2)


@pytest.mark.parametrize(
    ("make", "repeats"),
    [
        (lambda a: (a.concat(a, axis=1).cos() * 1.5).unsqueeze(0), True),
        (lambda a: a.graph.constant(TWICE).gather(a.graph.input("ids", "int64[S]")), True),
        (lambda a: a.graph.constant(TWICE)[: a.dim(0)], True),
        (lambda a: a.graph.constant(np.sort(TWICE))[: a.dim(0)], False),
        (lambda a: a.concat(-a, axis=1), False),
        (lambda a: a.concat(a, axis=1) * TWICE[0].cumsum(), False),
        (lambda a: a.concat(a, axis=1).gather([0, 0, 1, 2, 3, 4, 5, 6], 1), False),
        (lambda a: a.graph["c"], False),
    ],
)
def test_whether_a_pair_has_one_angle(make, repeats):
    x, _, _ = operands(8)
    table = make(x.graph.input("angles", "float[S,4]"))
    assert repeats_for_pairs(rotary_at(by_feature(x, table, table).producer)) == repeats
