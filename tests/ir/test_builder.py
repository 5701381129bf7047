import numpy as np
import onnx
import pytest

import graphkit as gk
from graphkit.errors import ConstantNeededError, OpsetTooOldError
from tests.support import assert_close, run_onnxruntime


def saved(graph):
    return gk.Model(graph).to_proto().SerializeToString()


def test_types_are_known_as_each_node_is_added():
    g = gk.Graph("mlp")
    x = g.input("x", "float[N,784]")
    y = (x @ g.initializer("w", np.ones((784, 10), np.float32)) + 0.5).relu().softmax(axis=-1)
    assert (y.dtype, y.shape) == (np.float32, ("N", 10))
    values, indices = g.op.TopK(y, [3])
    assert (str(values.type), str(indices.type)) == ("float[N,3]", "int64[N,3]")


def test_shape_arithmetic_keeps_a_named_dimension():
    g = gk.Graph()
    x = g.input("x", np.float32, ["N", 3, 4])
    batch = g.op.Unsqueeze(g.op.Gather(g.op.Shape(x), 0), [0])
    assert g.op.Reshape(x, g.op.Concat(batch, [-1], axis=0)).shape == ("N", 12)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda g, x, i: g.op.Rleu(x), "Did you mean 'Relu'"),
        (lambda g, x, i: g.op.Gelu(x), "needs opset 20"),
        (lambda g, x, i: g.op.Upsample(x, [1.0, 2.0]), "withdrawn"),
        (lambda g, x, i: g.op.Softmax(x, axs=1), "Did you mean 'axis'"),
        (lambda g, x, i: g.op.Softmax(x, axis="last"), "takes an int"),
        (lambda g, x, i: g.op.Unsqueeze(x, [0], axes=[0]), "pass it by position"),
        (lambda g, x, i: g.op.Concat(x, x), "needs the attribute 'axis'"),
        (lambda g, x, i: g.op.Concat([x, x], axis=0), "one by one"),
        (lambda g, x, i: g.op.Add(x), "takes 2 inputs"),
        (lambda g, x, i: g.op.Add(None, x), "cannot be omitted"),
        (lambda g, x, i: g.op.Relu(x, outputs=2), "has 1 output"),
        (lambda g, x, i: g.op.Add(x, i), r"\.cast\("),
        (lambda g, x, i: g.op.Sqrt(i), "cannot be int64"),
        (lambda g, x, i: g.op.Mul(i, 0.5), "cannot hold 0.5"),
        (lambda g, x, i: g.op.Add(x, np.ones(4, np.float32), name="sum"), "'sum'.*broadcast"),
        (lambda g, x, i: g.op.Add(x, gk.Graph().input("z", "float")), "another graph"),
        (lambda g, x, i: g.op.Add(x, object()), "numbers or strings"),
        (lambda g, x, i: g.input("x", "float"), "already taken"),
        (lambda g, x, i: g.input("y", "flaot[3]"), "Did you mean 'float'"),
        (lambda g, x, i: g.input("y", np.float32, [-2]), "dimension"),
        (lambda g, x, i: g.output(x, "i"), "already taken"),
        (lambda g, x, i: g.op.Relu("x"), r"write g\['x'\]"),
        (lambda g, x, i: g.loop(lambda n, c: (c, x), state=[x]), "given 3 arguments"),
        (lambda g, x, i: bool(x), "no truth value"),
        (lambda g, x, i: g.if_(True, lambda: x + 1, lambda: i + 1), "in one branch"),
        (lambda g, x, i: g.if_(True, lambda: (x, x), lambda: x), "2 results"),
        (lambda g, x, i: g.loop(lambda n, c, s: (c, i), state=[x]), "enters as"),
    ],
)
def test_a_mistake_raises_at_the_call_and_changes_nothing(mistake, message):
    g = gk.Graph(opset=18)
    x, i = g.input("x", "float[2,3]"), g.input("i", "int64[2,3]")
    before = saved(g)
    with pytest.raises(gk.GraphError, match=message):
        mistake(g, x, i)
    assert saved(g) == before
    assert x.consumers == i.consumers == []


def test_a_call_returns_the_required_outputs_unless_told_how_many():
    g = gk.Graph()
    x = g.input("x", "float[1,1,4,4]")
    assert isinstance(g.op.MaxPool(x, kernel_shape=[2, 2]), gk.Outlet)
    assert len(g.op.MaxPool(x, kernel_shape=[2, 2], outputs=2)) == 2
    assert isinstance(g.op.Relu(x, outputs=1), tuple)
    assert [part.shape[2] for part in g.op.Split(x, [1, 3], axis=2)] == [1, 3]
    first, _ = g.op("Foo", x, domain="my.ops", outputs=2, name="foo")
    assert (first.type, first.producer.label) == (None, "foo")
    assert gk.Opset("my.ops", 1) in g.opsets


def test_a_list_takes_the_dtype_that_the_operator_requires():
    g = gk.Graph()
    x = g.input("x", "double[1,1,2,2]")
    assert g.op.Add(x, [1, 2]).producer.inputs[1].dtype == np.float64
    assert g.op.Resize(x, None, [1, 1, 2, 2]).shape == (1, 1, 4, 4)
    assert g.op.Range(0, 1, 0.25).dtype == np.float32
    assert g.op.Cast(x, to=np.int32).dtype == np.int32


def test_a_tensor_proto_is_as_good_as_an_array():
    g, proto = gk.Graph(), onnx.numpy_helper.from_array(np.array([1.5]))
    for constant in (g.initializer("w", proto), g.op.Constant(value=proto)):
        np.testing.assert_array_equal(constant.value, np.array([1.5]), strict=True)


def test_arrays_are_copied_on_entry_and_read_only():
    g, weights = gk.Graph(), np.zeros(3, np.float32)
    w = g.initializer("w", weights)
    weights[:] = 1
    assert w.value.tolist() == [0, 0, 0]
    with pytest.raises(ValueError, match="read-only"):
        w.value[0] = 1
    assert g.initializer("gain", weights, overridable=True).value is None


@pytest.mark.parametrize(
    "text",
    [
        "float", "float[]", "int64[N,?,3]", 'bool["a b"]', "seq(float[N])", "map(int64, float[])",
        "optional(seq(string[2]))", "sparse_tensor(int64[3,3])", "opaque(my.domain,Thing)",
    ],
)  # fmt: skip
def test_a_type_prints_as_it_was_written(text):
    assert str(gk.parse_type(text)) == text


@pytest.mark.parametrize(
    "text", ["", "float[", "float[3] x", "seq()", "map(float, float)", "float[-1]"]
)
def test_a_malformed_type_is_refused_with_its_position(text):
    with pytest.raises(gk.GraphError, match="column"):
        gk.parse_type(text)


def test_containers_are_typed():
    g = gk.Graph()
    x = g.input("x", "float[N]")
    assert str(g.op.SequenceConstruct(x, x).type) == "seq(float[N])"
    assert str(g.op.Optional(x).type) == "optional(float[N])"
    assert (
        g.op.ZipMap(g.input("p", "float[N,2]"), classlabels_int64s=[0, 1]).type.signature
        == "seq(map(int64, float))"
    )


def test_control_flow_closes_over_outer_values():
    g = gk.Graph()
    x, flag = g.input("x", "float[3,2]"), g.input("flag", "bool")
    doubled = x * 2
    g.output(g.if_(flag, lambda: doubled + 1, lambda: x), "chosen")
    grown, steps = g.loop(
        lambda i, go, s: (i < 2, g.op.Concat(s, x, axis=0), i), state=[x], trips=9
    )
    total, running = g.scan(
        lambda s, row: (s + row, s + row), state=[np.zeros(2, np.float32)], inputs=[doubled]
    )
    g.set_outputs(["chosen", grown, steps, total, running])
    assert (grown.shape, running.shape) == ((None, 2), (3, 2))
    assert [node.op_type for node in doubled.consumers] == ["Add", "Scan"]
    model = gk.Model(g).check(strict=True, portable=True)
    feeds = {"x": np.arange(6, dtype=np.float32).reshape(3, 2), "flag": np.array(True)}
    results = model.into_session().run(feeds)
    assert results[steps.name].tolist() == [0, 1, 2]
    assert_close(results, run_onnxruntime(model, feeds))


def test_a_value_cannot_leak_out_of_its_subgraph():
    g, leaked = gk.Graph(), []
    x = g.input("x", "float")
    g.if_(True, lambda: leaked.append(x + 1) or leaked[0], lambda: x)
    with pytest.raises(gk.GraphError, match="only inside the subgraph"):
        g.output(leaked[0])


@pytest.mark.parametrize("opset", [13, 18, 22])
def test_calling_a_function_registers_and_types_it(opset):
    f = gk.Function("scale", domain="local", attrs={"alpha": 2.0})
    f.output(f.op.LeakyRelu(f.input("v"), alpha=f.attr("alpha")) * f.attr("alpha"))
    g = gk.Graph(opset=opset)
    y = g.output(f(f(g.input("x", "float[N]")), alpha=3))
    assert y.shape == ("N",)
    model = gk.Model(g).check(portable=True)
    assert model.functions == [f]
    feeds = {"x": np.array([-1, 1], np.float32)}
    assert model.into_session().run(feeds)[y.name].tolist() == [-36, 6]
    assert run_onnxruntime(model, feeds)[y.name].tolist() == [-36, 6]
    with pytest.raises(gk.GraphError, match="Did you mean 'alpha'"):
        f(y, alpah=1.0)
    with pytest.raises(gk.GraphError, match="in function 'scale'.*int64"):
        f(y.cast(np.int64))


def test_a_new_model_is_saved_as_other_runtimes_want_it():
    g = gk.Graph(opset=13)
    g.output(g.input("x", "float[2]"), "y")
    proto = gk.Model(g).to_proto()
    onnx.checker.check_model(proto, full_check=True)
    assert (proto.ir_version, proto.graph.name, proto.graph.input[0].name) == (7, "main", "x")


@pytest.mark.parametrize(
    ("build", "kind"),
    [
        (lambda g, x, n: g.op.Gelu(x), OpsetTooOldError),
        (lambda g, x, n: g.op.Gelu(x, approximate="tanh"), OpsetTooOldError),
        (lambda g, x, n: x[::n], OpsetTooOldError),
        (lambda g, x, n: g.op.Softmax(x, axis=n), ConstantNeededError),
        (lambda g, x, n: x.softmax(n), ConstantNeededError),
        (lambda g, x, n: g.op.Gelou(x), gk.GraphError),
        (lambda g, x, n: x.softmax("first"), gk.GraphError),
    ],
)
def test_a_refusal_says_by_its_class_what_would_mend_it(build, kind):
    g = gk.Graph(opset=9)
    with pytest.raises(gk.GraphError) as refusal:
        build(g, g.input("x", "float[4]"), g.input("n", "int64"))
    assert refusal.type is kind
