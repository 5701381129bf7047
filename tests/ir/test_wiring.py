import numpy as np
import pytest

import graphkit as gk
from tests.support import placed_on, run_onnxruntime


def by_name(inputs, outputs, *nodes, opset=22):
    g = gk.Graph()
    g.set_inputs([gk.Outlet(name, type_) for name, type_ in inputs.items()])
    g.set_outputs([gk.Outlet(name, type_) for name, type_ in outputs.items()])
    for node in nodes:
        g.add_node(node)
    return gk.Model(opsets=[gk.Opset(gk.ONNX_DOMAIN, opset)]).add_graph(g)


def run(model, provider, feeds):
    session = model.into_session(providers=[provider])
    (result,) = session.run(feeds).values()
    assert placed_on(session) == {provider}
    return result


@pytest.mark.parametrize("shape", [(), (5,), (2, 0, 3)])
def test_identity_of_unknown_rank(provider, shape):
    model = by_name({"x": "float[]"}, {"y": "float[]"}, gk.Node("Identity", ["x"], ["y"]))
    x = np.random.default_rng(0).random(shape, np.float32)
    np.testing.assert_array_equal(run(model, provider, [x]), x, strict=True)


def test_mul_by_an_initializer_added_later(provider):
    model = by_name(
        {"x": "float[5]"}, {"y": "float[5]"}, gk.Node("Mul", ["x", "w"], ["y"], name="mul")
    )
    model.graph.add_initializer("w", np.arange(1, 6, dtype=np.float32))
    assert run(model, provider, [np.full(5, 2, np.float32)]).tolist() == [2, 4, 6, 8, 10]


def test_matmul(provider):
    model = by_name(
        {"a": "float[3,4]", "b": "float[4,8]"},
        {"c": "float[3,8]"},
        gk.Node("MatMul", ["a", "b"], ["c"]),
    )
    a, b = (
        np.arange(12, dtype=np.float32).reshape(3, 4),
        np.arange(32, dtype=np.float32).reshape(4, 8),
    )
    np.testing.assert_array_equal(run(model, provider, [a, b]), a @ b)


def test_nodes_in_any_order(provider):
    big = "float[2,32,224,224]"
    nodes = gk.Node("Mul", ["sum", "z"], ["out"]), gk.Node("Add", ["x", "y"], ["sum"])
    model = by_name(dict.fromkeys("xyz", big), {"out": big}, *nodes)
    x, y, z = np.random.default_rng(0).random((3, 2, 32, 224, 224), np.float32)
    np.testing.assert_array_equal(run(model, provider, [x, y, z]), (x + y) * z)
    assert [node.op_type for node in model.graph.nodes] == ["Add", "Mul"]


def test_infer_io():
    g = (
        gk.Graph()
        .add_node(gk.Node("Neg", ["s"], ["y"]))
        .add_node(gk.Node("Add", ["a", "b"], ["s"]))
    )
    g.infer_io()
    assert ([v.name for v in g.inputs], [v.name for v in g.outputs]) == (["a", "b"], ["y"])
    assert gk.Model(g).into_session().run([np.array(1), np.array(2)])["y"] == -3


def test_a_subgraph_wired_by_name_finds_outer_values():
    def branch(op_type):
        return gk.Graph(op_type).add_node(gk.Node(op_type, ["later"], ["r"])).set_outputs(["r"])

    choice = gk.Node(
        "If", ["c"], ["y"], attrs={"then_branch": branch("Neg"), "else_branch": branch("Abs")}
    )
    model = by_name(
        {"c": "bool", "x": "float"}, {"y": "float"}, choice, gk.Node("Ceil", ["x"], ["later"])
    )
    assert model.into_session().run([True, 1.5])["y"] == -2
    assert len(model.graph["later"].consumers) == 2


def test_an_attribute_takes_the_kind_that_its_operator_needs():
    model = by_name(
        {"x": "float[1]"}, {"y": "float[1]"}, gk.Node("LeakyRelu", ["x"], ["y"], attrs={"alpha": 2})
    )
    assert model.check(portable=True).into_session().run([[-1.0]])["y"] == -2


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([("Relu", ["inptu"], ["y"])], "nothing defines. Did you mean 'input'"),
        ([("Relu", ["input"], ["z"])], "outputs 'y', which nothing defines"),
        ([("Relu", ["input"], ["y"]), ("Neg", ["input"], ["y"])], "defined twice"),
        (
            [("Relu", ["b"], ["y"], "first"), ("Neg", ["y"], ["b"], "second")],
            "cycle.*first.*second",
        ),
        ([("Rleu", ["input"], ["y"])], "Did you mean 'Relu'"),
        ([("Shape", ["input"], ["y"])], "declared float.*is int64"),
    ],
)
def test_checks_wait_for_check_save_or_session(nodes, message, tmp_path):
    model = by_name({"input": "float[1]"}, {"y": "float[1]"}, *(gk.Node(*node) for node in nodes))
    for judge in (model.check, model.into_session, lambda: model.save(tmp_path / "model.onnx")):
        with pytest.raises(gk.GraphError, match=message):
            judge()
    assert not list(tmp_path.iterdir())


def test_a_stale_shape_warns_unless_strict():
    model = by_name({"x": "float[3]"}, {"y": "float[5]"}, gk.Node("Relu", ["x"], ["y"]))
    with pytest.warns(UserWarning, match=r"declared float\[5\], but is float\[3\]"):
        model.check()
    with pytest.raises(gk.GraphError, match="declared"):
        model.check(strict=True)
    assert (model.graph["y"].shape, model.graph["y"].declared_type.shape) == ((3,), (5,))


def test_a_graph_takes_its_models_opset_until_a_fluent_call_pins_it():
    assert by_name({}, {}, opset=13).graph.opset == 13
    g = gk.Graph()
    g.input("x", "float").relu()
    with pytest.raises(gk.GraphError, match="opset 22.*opset 13"):
        gk.Model(opsets=[gk.Opset("", 13)]).add_graph(g)
    assert gk.Model(g).opset == 22


def test_a_fault_in_a_branch_that_cannot_be_taken_is_no_fault():
    text = """<ir_version: 9, opset_import: ["" : 18]>
    g (float[2,SIZE] x) => (float[] y) <int64[1] one = {1}> {
        size = Shape<start=1>(x)
        thin = Equal(size, one)
        y = If(thin) <then_branch = t () => (a) { a = Squeeze(x, one) },
                      else_branch = e () => (b) { b = Identity(x) }>
    }"""
    model = gk.parse(text.replace("SIZE", "3"))
    assert model.into_session().run([np.ones((2, 3), np.float32)])["y"].shape == (2, 3)
    with pytest.raises(gk.GraphError, match="Squeeze"):
        gk.parse(text.replace("SIZE", "3").replace("Equal", "Greater")).check()


def test_recursive_functions_are_refused():
    model = gk.parse("""<ir_version: 9, opset_import: ["" : 18, "l" : 1]>
    g (float x) => (float y) { y = l.A(x) }
    <domain: "l", opset_import: ["l" : 1]> A (v) => (o) { o = l.B(v) }
    <domain: "l", opset_import: ["l" : 1]> B (v) => (o) { o = l.A(v) }""")
    with pytest.raises(gk.GraphError, match="recursive"):
        model.check()


def test_a_function_wired_by_name_may_have_constants_and_return_its_input():
    f = gk.Function("f").set_inputs(["a"]).set_outputs(["scaled", "a"])
    f.add_node(gk.Node("Mul", ["a", "w"], ["scaled"])).add_initializer("w", np.float32(3))
    g = gk.Graph()
    g.set_outputs(f(g.input("x", "float")))
    results = run_onnxruntime(gk.Model(g).check(portable=True), {"x": np.array(2, np.float32)})
    assert list(results.values()) == [6, 2]


def test_an_opset_can_be_added_to_a_model_that_has_none():
    model = gk.Model(gk.Graph().add_node(gk.Node("Neg", ["x"], ["y"])).infer_io(), opsets=[])
    assert model.add_opset(gk.Opset("", 13)).check().opsets == [gk.Opset("", 13)]


def test_a_rollback_restores_the_order_that_check_changed():
    nodes = gk.Node("Neg", ["t"], ["y"]), gk.Node("Abs", ["x"], ["t"]), gk.Node("Exp", ["u"], ["z"])
    model = by_name({"x": "float"}, {"y": "float"}, *nodes[:2])

    def extend_and_fail():
        with model.edit():
            model.graph.add_node(nodes[2]).add_node(gk.Node("Relu", ["x"], ["u"]))
            assert [node.op_type for node in model.check().graph.nodes][2:] == ["Relu", "Exp"]
            raise KeyError

    with pytest.raises(KeyError):
        extend_and_fail()
    assert [node.op_type for node in model.graph.nodes] == ["Abs", "Neg"]
