import numpy as np
import pytest

import graphkit as gk

TEXT = """<ir_version: 9, opset_import: ["" : 18]>
g (float[2,3] x, bool c) => (float[2,3] y, float[2,3] z) <float[2,3] a, float[2,3] b> {
    ["/block/relu"] a = Relu(x)
    ["/block/leak"] b = LeakyRelu<alpha=0.5>(a)
    ["twin"] y = Neg(b)
    ["twin"] z = If(c) <then_branch = t () => (float[2,3] p) { p = Abs(a) },
                        else_branch = e () => (float[2,3] q) { q = Exp(x) }>
}"""


@pytest.fixture
def model():
    return gk.parse(TEXT)


def operators(graph):
    return [node.op_type for node in graph.nodes]


def test_lookup(model):
    g = model.graph
    assert g["a"].producer is g.node("/block/relu")
    assert [node.op_type for node in g["a"].consumers] == ["LeakyRelu", "Abs"]
    assert [node.name for node in g.find(name="/block/*")] == ["/block/relu", "/block/leak"]
    assert (g.find(op="Abs"), len(g.find(op="Abs", subgraphs=True))) == ([], 1)
    assert g.inputs["c"] is g.inputs[1]
    with pytest.raises(gk.GraphError, match="Did you mean '/block/relu'"):
        g.node("/block/rleu")


def test_labels_are_unique_stable_and_unsaved(model):
    labels = [node.label for node in model.graph.all_nodes()]
    assert len(set(labels)) == len(labels)
    assert [node.label for node in model.copy().graph.all_nodes()] == labels
    assert [node.name for node in model.to_proto().graph.node][2:] == ["twin", "twin"]


def test_replacing_a_value_reaches_into_subgraphs_and_keeps_the_order(model):
    g = model.graph
    new = g["a"].replace_with(g["x"].sigmoid())
    assert [node.op_type for node in new.consumers] == ["LeakyRelu", "Abs"]
    assert operators(g) == ["Relu", "Sigmoid", "LeakyRelu", "Neg", "If"]
    g.node("/block/relu").remove()
    model.check(portable=True)


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda g: g["y"].insert_after(lambda t: t * 2), -2),
        (lambda g: g["y"].replace_with(g["x"]), 1),
        (lambda g: g["y"].replace_with(g["z"]), 1),
        (lambda g: g["y"].replace_with(np.full((2, 3), 7, np.float32)), 7),
        (lambda g: g["y"].producer.bypass(), 1),
    ],
)
def test_an_output_keeps_its_name(model, edit, expected):
    edit(model.graph)
    results = model.check(portable=True).into_session().run([np.ones((2, 3), np.float32), True])
    assert list(results) == ["y", "z"]
    assert results["y"][0, 0] == expected


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda g: g["a"].producer.remove(), "read by '/block/leak'"),
        (lambda g: g["y"].producer.remove(), "graph output"),
        (lambda g: g["a"].replace_with(g["b"]), "/block/leak.*cycle.*insert_after"),
        (lambda g: g["x"].replace_with(g["z"]), "cycle: .*/block/relu"),
        (lambda g: g["a"].replace_with(g["c"]), "cannot be bool"),
        (lambda g: g["a"].replace_with(gk.parse(TEXT).graph["x"]), "another graph"),
        (lambda g: g["a"].rename("b"), "already taken"),
        (lambda g: g["a"].rename("p"), "already taken"),
        (lambda g: g["b"].producer.attrs.update(alhpa=1.0), "Did you mean 'alpha'"),
        (lambda g: g["b"].producer.inputs.append(g["x"]), "takes 1 input"),
        (lambda g: g["b"].insert_after(lambda t: t + g["c"]), "bool"),
        (lambda g: g.set_outputs(["aa"]), "Did you mean 'a'"),
        (lambda g: g.set_inputs(["x"]), "Cannot drop"),
        (lambda g: g.outputs.append(g["a"]), "set_outputs"),
    ],
)
def test_a_refused_edit_changes_nothing(model, edit, message):
    before = model.to_proto()
    with pytest.raises(gk.GraphError, match=message):
        edit(model.graph)
    assert model.to_proto() == before


def test_an_edit_updates_downstream_types_and_drops_outdated_declarations(model):
    g = model.graph
    g["x"].insert_after(lambda t: t.transpose([1, 0]))
    assert [g[name].shape for name in "abyz"] == [(3, 2)] * 4
    assert g["b"].declared_type is None
    model.check(strict=True, portable=True)


def test_an_edit_that_keeps_the_types_keeps_the_declarations(model):
    model.graph["b"].producer.attrs["alpha"] = 0.2
    assert str(model.graph["b"].declared_type) == "float[2,3]"


def test_a_loop_follows_a_change_of_its_states_shape():
    g = gk.Graph()
    x = g.input("x", "float[3]")
    y = g.output(g.loop(lambda i, go, s: (go, s * 2), state=[x], trips=2))
    x.declared_type = "float[5]"
    assert y.shape in ((5,), (None,))
    gk.Model(g).check(strict=True, portable=True)


def test_nodes_may_be_edited_while_iterated():
    g = gk.Graph()
    value = g.input("x", "float")
    for _ in range(200):
        value = value.relu().neg()
    g.output(value)
    for node in g.nodes:
        if node.op_type == "Relu":
            node.outputs[0].consumers[0].bypass()
            node.outputs[0].insert_after(lambda t: t.abs())
    assert operators(g) == ["Relu", "Abs"] * 200


def test_many_insertions_at_one_place_keep_the_order():
    g = gk.Graph()
    last = g.output(g.input("x", "float").relu().neg()).producer
    for _ in range(300):
        last.inputs[0] = last.inputs[0] + 1
    assert operators(g) == ["Relu", *["Add"] * 300, "Neg"]
    assert gk.Model(g).into_session().run([0.0])[last.outputs[0].name] == -300


def test_a_long_chain_needs_no_recursion():
    g = gk.Graph()
    for index in reversed(range(5000)):
        g.add_node(gk.Node("Neg", [f"v{index}"], [f"v{index + 1}"]))
    model = gk.Model(g.set_inputs([gk.Outlet("v0", "float")]).set_outputs(["v5000"]))
    assert model.copy().into_session().run([2.0])["v5000"] == 2


def test_a_copy_is_independent_and_shares_weights():
    g = gk.Graph()
    g.output(g.input("x", "float[2]") * g.initializer("w", np.ones(2, np.float32)), "y")
    model = gk.Model(g)
    twin = model.copy()
    assert np.shares_memory(twin.graph["w"].value, g["w"].value)
    twin.graph["w"].value = np.zeros(2, np.float32)
    twin.graph["y"].rename("out")
    assert (g["w"].value.tolist(), g.outputs[0].name) == ([1, 1], "y")


def test_consumers_follow_a_value_from_one_use_to_several_and_back():
    g = gk.Graph()
    x, y = g.input("x", "float[2]"), g.input("y", "float[2]")
    node = (y - x).producer
    for inputs, readers in [([x, x], [node]), ([x, y], [node]), ([y, y], []), ([y, x], [node])]:
        node.inputs = inputs
        assert (x.consumers, x.is_used) == (readers, bool(readers))
    x.replace_with(-y)
    assert not x.is_used
    assert y.consumers == [node.inputs[1].producer, node]
