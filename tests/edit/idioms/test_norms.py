import numpy as np
import pytest

import graphkit as gk
from graphkit.edit.idioms.norms import centring, norms_at
from graphkit.ops import Fact
from tests.edit.random_edits import snapshot
from tests.support import CASES

SQUARES = [lambda d: d * d, lambda d: d**2, lambda d: d.graph.op.Pow(d, np.array([2]))]
DIVISIONS = [lambda d, s: d / s, lambda d, s: s.reciprocal() * d, lambda d, s: d * (1 / s)]


def norm(x, axes=(-1,), square=SQUARES[0], divide=DIVISIONS[0], epsilon=0.25):
    return divide(x, (epsilon + square(x).reduce_mean(axes)).sqrt())


def read(y, *facts):
    return [(n.x, n.axes, n.epsilon, n.is_centred) for n in norms_at(y.producer, *facts)]


def rows(opset=18):
    return gk.Graph(opset=opset).input("x", "float[N,3,4]")


@pytest.mark.parametrize("opset", [12, 18])
@pytest.mark.parametrize("square", SQUARES)
@pytest.mark.parametrize("divide", DIVISIONS)
def test_a_layer_norm_is_also_an_rms_norm_of_the_deviation(opset, square, divide):
    x = rows(opset)
    deviation = x - x.reduce_mean([2, 1])
    found = read(norm(deviation, [-2, -1], square, divide))
    assert (found[0], found[-1]) == ((x, [1, 2], 0.25, True), (deviation, [1, 2], 0.25, False))


def test_a_mean_of_other_axes_or_another_value_does_not_centre():
    x = rows()
    for deviation in (x - x.reduce_mean([1]), x - (-x).reduce_mean([-1])):
        assert set(map(str, read(norm(deviation)))) == {str((deviation, [2], 0.25, False))}


def test_axes_may_be_omitted_and_empty_axes_count_only_if_they_are_empty():
    x = rows()
    op = x.graph.op

    def over(*axes, **options):
        return read(x / (op.ReduceMean(x * x, *axes, **options) + 0.25).sqrt())

    assert over()[0][1] == [0, 1, 2]
    assert over([1], noop_with_empty_axes=1)[0][1] == [1]
    assert over(noop_with_empty_axes=1) == []
    assert over(x.graph.input("axes", "int64[1]")) == []


def test_lookalikes():
    x = rows()
    fed = x.graph.initializer("epsilon", np.float32(0.25), overridable=True)
    for epsilon in (fed, [1, 2, 3, 4], [[[[0.25]]]]):
        assert read(norm(x, epsilon=epsilon)) == []
    assert read(norm(x, square=lambda d: d**4)) == []
    assert read(norm(x, divide=lambda d, s: d * (2 / s))) == []
    assert read(norm(x, divide=lambda d, s: -d / s)) == []
    g = gk.load(CASES / "layernorm_lookalike" / "model.onnxtxt").graph
    assert read(g["n"]) == []


def test_only_the_facts_given_are_trusted_and_nothing_changes():
    y = norm(rows())
    model = gk.Model(y.graph)
    before = snapshot(model)
    assert read(y) != []
    assert read(y, lambda value: Fact(value.type)) == []
    assert snapshot(model) == before


def test_centring_needs_no_known_axes():
    x = rows()
    deviation = x - x.reduce_mean(x.graph.input("axes", "int64[1]"))
    assert [node.op_type for node in centring(deviation)] == ["ReduceMean", "Sub"]
    assert centring(x - x.reduce_max([1])) == []
