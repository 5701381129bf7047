import itertools
import warnings

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import graphkit as gk
from graphkit.testing import strategies
from tests.edit.patterns import names, operators, parse
from tests.edit.random_edits import SAMPLE, snapshot
from tests.support import assert_close, run_onnxruntime, run_stages


def stack(widths=(8,) * 6):
    """Residual layers that share a mask, with an early output and tied first and last weights."""
    g, rng = gk.Graph(), np.random.default_rng(0)
    table = g.initializer("table", rng.standard_normal((5, 4), np.float32))
    x, mask = g.op.Gather(table, g.input("ids", "int64[N]")), g.input("mask", "float[N,1]").abs()
    for i, width in enumerate(widths):
        with g.scope(f"layer.{i}"):
            up = g.initializer(f"up{i}", rng.standard_normal((4, width), np.float32))
            down = g.initializer(f"down{i}", rng.standard_normal((width, 4), np.float32))
            x = (x + ((x @ up).tanh() @ down).rename(f"update{i}") * mask).rename(f"h{i}")
    g.output(x @ g.op.Transpose(table), "y")
    g.output(g["h0"])
    return gk.Model(g)


FEEDS = {"ids": np.array([1, 4, 2]), "mask": np.array([[1], [-2], [0]], np.float32)}


def layers(stage):
    return sorted({node.scope for node in stage.graph.nodes} - {""})


@pytest.mark.parametrize("relay", [True, False])
@pytest.mark.parametrize(
    "how",
    [
        {"stages": 1},
        {"stages": 3},
        {"stages": 9},
        {"at": "update2"},
        {"at": ["layer.4", "h1"]},
        {"at": [["update1", "update3"]]},
    ],
)
def test_the_stages_compute_the_model_and_nothing_twice(how, relay):
    model = stack()
    before, expected = snapshot(model), run_onnxruntime(model, FEEDS)
    stages = [stage.check(portable=True) for stage in model.split(**how, relay=relay)]
    values = run_stages(stages, FEEDS, relay)
    assert_close(values if relay else {name: values[name] for name in expected}, expected)
    assert sorted(op for s in stages for op in operators(s.graph)) == sorted(operators(model.graph))
    assert snapshot(model) == before
    if relay:
        assert names(stages[0].graph.inputs) == ["ids", "mask"]
        for one, other in itertools.pairwise(stages):
            assert names(one.graph.outputs) == names(other.graph.inputs)


def test_stages_are_balanced_by_weight_and_cut_where_little_crosses():
    stages = stack([400, 100, 100, 100, 100, 200, 200]).split(3)
    assert [len(layers(stage)) for stage in stages] == [1, 4, 2]
    assert ["table" in stage.weights for stage in stages] == [True, False, True]


def test_a_model_without_weights_is_balanced_by_nodes():
    g = gk.Graph()
    x = g.input("x", "float[2]")
    for _ in range(3000):
        x = x.sin()
    g.output(x)
    sizes = [len(stage.graph.nodes) for stage in gk.Model(g).split(3)]
    assert sum(sizes) == 3000
    assert max(sizes) <= 1020


def test_a_scope_starts_a_stage_and_a_value_ends_one():
    stages = stack().split(at=["h3", "layer.1"], relay=False)
    assert [len(layers(stage)) for stage in stages] == [1, 3, 2]
    assert names(stages[2].graph.outputs) == ["y"]


def test_captures_functions_and_optional_inputs_go_along():
    model = gk.parse(SAMPLE)
    for flag in map(np.array, (True, False)):
        feeds = gk.generate_feeds(model) | {"flag": flag}
        assert_close(run_stages(model.split(3), feeds), run_onnxruntime(model, feeds))


def test_an_optional_input_that_is_fed_reaches_every_reader():
    g = gk.Graph()
    bias = g.initializer("bias", np.ones(2, np.float32), overridable=True)
    g.output((g.input("x", "float[2]") + bias).rename("a").sin().rename("b") * bias, "y")
    model, feeds = gk.Model(g), {"x": np.ones(2, np.float32), "bias": np.full(2, 3, np.float32)}
    assert_close(run_stages(model.split(at=["a", "b"]), feeds), run_onnxruntime(model, feeds))


def test_a_value_of_unknown_type_is_not_cut_at():
    model = parse("a = Neg(x) b = my.Odd(a) c = my.Odd(b) d = my.Odd(c) y = Add(d, w)")
    assert names(model.split(2)[0].graph.outputs) == ["w", "a"]
    with pytest.raises(gk.GraphError, match="2 stages at most"):
        model.split(3)
    with pytest.raises(gk.GraphError, match="type is unknown"):
        model.split(at="c")


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({}, "Say how to split"),
        ({"stages": 2, "at": "h1"}, "Say how to split"),
        ({"stages": 0}, "positive integer"),
        ({"stages": 2.5}, "positive integer"),
        ({"stages": 10**9}, "stages at most"),
        ({"at": "updat2"}, "Did you mean 'update2'"),
        ({"at": "ids"}, "before the cut at 'ids' would compute nothing"),
        ({"at": "y"}, "after the cut at 'y' would compute nothing"),
        ({"at": ["h1", "h1"]}, "would compute nothing"),
        ({"at": [3]}, "Expected a gk.Outlet"),
        ({"at": [None]}, "would compute nothing"),
    ],
)
def test_a_bad_request_is_refused(how, message):
    with pytest.raises(gk.GraphError, match=message):
        stack().split(**how)


def test_extract_warns_when_it_repeats_earlier_layers():
    model = stack()
    with pytest.warns(UserWarning, match=r"repeats \d+ nodes.*add \[.*'h1'.*\] to the inputs"):
        model.extract(["update2"], ["y"])
    with warnings.catch_warnings(action="error"):
        assert "up0" not in model.extract(["update2", "h1"], ["y"]).weights


@settings(max_examples=40, deadline=None)
@given(strategies.models(), st.integers(2, 3))
def test_any_model_can_be_split(model, count):
    def run(each, feeds):
        return each.into_session(providers=["numpy"]).run(feeds)

    live = model.copy().optimize(["dead_code", "constants"]).graph.nodes
    assume(sum(node.op_type != "Constant" and not node.function for node in live) >= count)
    feeds = gk.generate_feeds(model)
    assert_close(run_stages(model.split(count), feeds, run=run), run(model, feeds))
