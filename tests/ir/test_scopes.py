"""One notion of scope, from either of PyTorch's exporters or from `g.scope`."""

import pytest

import graphkit as gk
from graphkit.edit.selection import selector

MODULES = [
    ["net", "net.features", "net.features.0"],
    ["net", "net.layer.1", "net.layer.1.attention"],
    ["net", "net.layer.1", "net.layer.1.mlp"],
    ["net", "net.layer.10", "net.layer.10.attention"],
    [],
]
SCOPES = [
    "net/features/features.0",
    "net/layer.1/attention",
    "net/layer.1/mlp",
    "net/layer.10/attention",
    "",
]


@pytest.fixture(params=["names", "metadata"])
def model(request):
    g = gk.Graph()
    x = g.input("x", "float[2]")
    for index, (modules, scope) in enumerate(zip(MODULES, SCOPES, strict=True)):
        x = g.op.Neg(x, name=f"/{scope}/Neg" if request.param == "names" else f"node_neg_{index}")
        if request.param == "metadata":
            x.producer.metadata["pkg.torch.onnx.name_scopes"] = repr(["", *modules, "neg"])
    g.output(x, "y")
    return gk.Model(g)


def test_both_exporters_give_the_same_scopes(model):
    assert [node.scope for node in model.graph.nodes] == SCOPES


@pytest.mark.parametrize(
    ("scope", "places"),
    [
        ("net", [0, 1, 2, 3]),
        ("/net/layer.1/", [1, 2]),
        ("net.layer.1", [1, 2]),
        ("net.layer", [1, 2, 3]),
        ("net.features.0", [0]),
        ("/net/features/features.0", [0]),
        ("layer.1", [1, 2]),
        ("attention", [1, 3]),
        ("net/layer.*/attention", [1, 3]),
    ],
)
def test_find_extract_and_keep_take_the_same_scopes(model, scope, places):
    nodes = list(model.graph.nodes)
    expected = [nodes[place] for place in places]
    assert model.graph.find(scope=scope) == expected
    assert list(filter(selector(model, scope), nodes)) == expected
    assert [n.name for n in model.extract(scope=scope).graph.nodes] == [n.name for n in expected]


@pytest.mark.parametrize("scope", ["/attention", "net/layer.2", "ne", "[", "net/att"])
def test_a_scope_that_is_not_there(model, scope):
    assert model.graph.find(scope=scope) == []
    with pytest.raises(gk.GraphError, match="No node is in the scope"):
        model.extract(scope=scope)
    with pytest.raises(gk.GraphError, match="nor a scope"):
        model.to_float16(keep=scope)


def test_a_scope_block_names_what_is_built_in_it():
    g = gk.Graph()
    x = g.input("x", "float[2]")
    with g.scope("layer.0"):
        x = x.relu().relu()
        with pytest.raises(gk.GraphError), g.scope("failed"):
            g.op.MatMul(x)
        with g.scope("mlp"):
            x = g.op.Neg(x, name="flip")
            x = g.if_(x.sum() > 0, lambda: x.exp(), lambda: x.abs())
        g.add_node(gk.Node("Tanh", [x], ["t"]))
    g.output(g["t"].sin(), "y")
    names = [node.name for node in g.all_nodes()]
    assert (names[0], names[2]) == ("/layer.0/Relu", "/layer.0/mlp/flip")
    assert len(set(names)) == len(names)
    scopes = {node.op_type: node.scope for node in g.all_nodes()}
    assert [scopes[op] for op in ("Exp", "Tanh", "Sin")] == ["layer.0/mlp", "layer.0", ""]
    gk.Model(g).check(portable=True)


def test_a_node_without_a_scope_takes_that_of_its_surroundings():
    g = gk.Graph()
    x = g.op.Neg(g.input("x", "float[2]"), name="/a/Neg").relu()
    x = g.if_(g.input("c", "bool"), lambda: x.exp(), lambda: x.abs(), name="/a/If")
    g.output(x.sin())
    found = g.find(scope="a", subgraphs=True)
    assert {node.op_type for node in found} == {"Neg", "Relu", "If", "Exp", "Abs"}


@pytest.mark.parametrize("name", ["", "/", 3])
def test_a_scope_needs_a_name(name):
    g = gk.Graph()
    with pytest.raises(gk.GraphError, match="scope"), g.scope(name):
        pass
    with pytest.raises(gk.GraphError, match="scope"):
        g.find(scope=name)
