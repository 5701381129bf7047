import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphkit as gk
from tests.edit.random_edits import (
    SAMPLE,
    AbandonedError,
    Editor,
    assert_invariants,
    edit_and_abandon,
    is_sound,
    snapshot,
)

seeded = settings(max_examples=30, derandomize=True, deadline=None, database=None)
randoms = st.integers(0, 2**32).map(random.Random)


@pytest.fixture
def model():
    return gk.parse(SAMPLE)


@seeded
@given(randoms)
def test_random_edits_keep_the_invariants(chance):
    model = gk.parse(SAMPLE)
    editor = Editor(model, chance)
    for _ in range(10):
        editor.step()
        assert_invariants(model)


@seeded
@given(randoms)
def test_random_edits_roll_back_exactly(chance):
    model = gk.parse(SAMPLE)
    for _ in range(3):
        Editor(model, chance).step()
    before = snapshot(model)
    edit_and_abandon(model, chance, steps=15)
    assert snapshot(model) == before
    assert_invariants(model)


@seeded
@given(randoms)
def test_a_block_of_random_edits_is_sound_or_undone(chance):
    model = gk.parse(SAMPLE)
    before = snapshot(model)
    try:
        with model.edit():
            for _ in range(4):
                Editor(model, chance).step()
    except gk.GraphError:
        assert snapshot(model) == before
    assert is_sound(model)
    assert_invariants(model)


def test_an_inner_block_rolls_back_alone(model):
    def fail_inside():
        with model.edit():
            model.graph["b"].rename("inner")
            raise AbandonedError

    with model.edit():
        model.graph["a"].rename("outer")
        with pytest.raises(AbandonedError):
            fail_inside()
    assert [name in model.graph for name in ("outer", "b", "inner")] == [True, True, False]


def test_a_block_may_pass_through_invalid_states():
    g = gk.Graph()
    x, y = g.input("x", "float[2]"), g.input("y", "float[2]")
    total = g.output(x + y, "total")
    with pytest.raises(gk.GraphError, match=r"model\.edit"):
        x.insert_after(lambda v: v.cast("double"))
    with gk.Model(g).edit():
        x.insert_after(lambda v: v.cast("double"))
        y.insert_after(lambda v: v.cast("double"))
    assert total.dtype == np.float64


def test_a_block_that_ends_invalid_is_undone(model):
    before = snapshot(model)
    with pytest.raises(gk.GraphError, match="'first'"), model.edit():
        model.graph["x"].insert_after(lambda v: v.cast("int32"))
    assert snapshot(model) == before


def test_a_cycle_is_refused_and_named(model):
    before = snapshot(model)
    first = model.graph.node("first")
    with pytest.raises(gk.GraphError, match=r"cycle.*'first'.*'twin"):
        first.inputs[0] = model.graph["b"]
    with pytest.raises(gk.GraphError, match=r"cycle.*'first'"), model.edit():
        first.inputs[0] = model.graph["e"]
    assert snapshot(model) == before


def test_a_node_that_only_a_subgraph_reads_cannot_be_removed(model):
    with pytest.raises(gk.GraphError, match="'k' is read by"):
        model.graph["k"].producer.remove()


def test_another_graphs_outlet_is_refused(model):
    with pytest.raises(gk.GraphError, match="another graph"):
        model.graph["a"].replace_with(model.copy().graph["x"])
