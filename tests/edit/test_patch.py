import numpy as np
import pytest

import graphkit as gk
from graphkit.edit.patch import Patch, needs_copy
from graphkit.types import Tensor
from tests.edit.patterns import names, operators, parse, run
from tests.edit.random_edits import assert_invariants, snapshot
from tests.support import assert_close

BRANCHES = """
    c = Constant<value = bool {1}>()
    n = Neg(x)
    y = If(c) <
        then_branch = then () => (float[2,2] t) <float k = {2}> { m = Mul(x, k) t = Relu(m) },
        else_branch = otherwise () => (float[2,2] e) { e = Exp(n) }
    >
"""


def test_a_node_is_rebuilt_where_it_stands():
    model = parse("a = Sub(x, w) y = Relu(a)")
    expected, a = run(model), model.graph["a"]
    with model.edit():
        patch = Patch(a.producer)
        patch.become("Sub", model.graph["w"], model.graph["x"])
        patch.follow("Mul", np.float32(-1))
    assert operators(model.graph) == ["Sub", "Mul", "Relu"]
    assert model.graph["a"] is a
    assert_invariants(model)
    assert_close(run(model), expected)


def test_a_constant_goes_with_its_last_reader_and_a_computed_value_stays():
    model = parse("k = Constant<value = float {2}>() n = Neg(x) y = Mul(n, k)")
    with model.edit():
        Patch(model.graph["y"].producer).become("Relu", model.graph["x"])
    assert operators(model.graph) == ["Neg", "Relu"]


def test_a_constant_is_a_node_in_a_function():
    f = gk.Function("scale")
    f.output(f.input("v").relu())
    with f.edit():
        patch = Patch(f.nodes[0])
        patch.become("Mul", f["v"], patch.add_constant(Tensor.wrap(np.ones(1, np.float32))))
    assert (operators(f), f.initializers) == (["Constant", "Mul"], [])


def test_a_new_value_takes_over_readers_name_and_notes():
    model = parse("n = Neg(x) a = Neg(n) y = Relu(a)")
    g = model.graph
    g["a"].doc = "twice negated"
    with model.edit():
        patch = Patch(g["a"].producer)
        patch.replace([(g["a"], patch.add("Identity", g["x"]))])
    assert operators(g) == ["Identity", "Relu"]
    assert (g["y"].producer.inputs[0].name, g["a"].doc) == ("a", "twice negated")


@pytest.mark.parametrize(
    ("equal", "left"), [("a", ["Relu"]), ("x", ["Identity"])], ids=["computed", "input"]
)
def test_an_output_keeps_its_name_and_type(equal, left):
    model = parse("a = Relu(x) y = Relu(a)", "float[2,M] y")
    g = model.graph
    assert needs_copy(g["y"], g[equal]) == (left == ["Identity"])
    with model.edit():
        Patch(g["y"].producer).replace([(g["y"], g[equal])])
    assert (operators(g), names(g.outputs), str(g["y"].declared_type)) == (
        left,
        ["y"],
        "float[2,M]",
    )
    assert_invariants(model)


def take_first_branch(model):
    node = model.graph["y"].producer
    patch = Patch(node)
    patch.replace(zip(node.outputs, patch.inline(node.attrs["then_branch"]), strict=True))


def test_an_inlined_branch_keeps_its_names_and_the_other_frees_what_it_read():
    model = parse(BRANCHES)
    expected = run(model)
    with model.edit():
        take_first_branch(model)
    assert [node.outputs[0].name for node in model.graph.nodes] == ["m", "y"]
    assert "k" in model.graph.initializers
    assert_invariants(model)
    assert_close(run(model), expected)


def test_the_block_around_a_patch_undoes_it():
    model = parse(BRANCHES)
    before = snapshot(model)
    with pytest.raises(ZeroDivisionError), model.edit():  # noqa: PT012
        take_first_branch(model)
        raise ZeroDivisionError
    assert snapshot(model) == before
    assert_invariants(model)


def test_the_builder_adds_at_the_place_and_brings_a_later_value_ahead():
    model = parse("a = Neg(x) b = Relu(a) late = Exp(w) y = Add(b, late)")
    g = model.graph
    assert model.rewrite(lambda x: -x, lambda x: x * g["late"]) == 1
    assert operators(g) == ["Exp", "Mul", "Relu", "Add"]
    assert_invariants(model)
