"""The options of the strategies for random models."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphkit as gk
from graphkit.testing.strategies import feeds, models
from tests.passes.oracle import parse, seeded


@seeded(20)
@given(models(opsets=13, min_steps=8, symbolic=False, control_flow=False, functions=False))
def test_features_can_be_left_out(model):
    model.check(strict=True)
    assert (model.opset, list(model.all_graphs())) == (13, [model.graph])
    assert all(isinstance(dim, int) for value in model.graph.inputs for dim in value.shape)


@seeded(10)
@given(st.data())
def test_feeds_fit_the_required_inputs(data):
    model = parse("g (float[N,2] a, int64[?,N] b, float c = {1}) => (float[N,2] y) { y = Abs(a) }")
    a, b = data.draw(feeds(model)).values()
    assert (a.shape, a.dtype, b.dtype) == ((b.shape[1], 2), "float32", "int64")


@pytest.mark.parametrize("options", [{"opsets": 8}, {"opsets": []}, {"min_steps": 99}])
def test_impossible_options_are_refused(options):
    with pytest.raises(gk.GraphError):
        models(**options)
