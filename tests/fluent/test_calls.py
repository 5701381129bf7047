"""Refusals, operators by name, functions and subgraphs."""

import copy

import numpy as np
import pytest

from graphkit.errors import GraphError
from graphkit.ir import Function, Graph
from tests.fluent.harness import run, sample

REFUSED = [
    (lambda x, n: n / 2, r"//.*\.cast\('float'\)"),
    (lambda x, n: 2 / n, r"\.cast"),
    (lambda x, n: n * 0.5, r"\.cast"),
    (lambda x, n: x + n, r"\.cast\('float'\)"),
    (lambda x, n: x**n, r"\.cast\('float'\)"),
    (lambda x, n: np.ones(3) * x, r"astype\('float32'\)"),
    (lambda x, n: n.mean(), r"\.cast\('float'\)"),
    (lambda x, n: x & x, "integers or bool"),
    (lambda x, n: x // [1, 2], "do not broadcast"),
    (lambda x, n: x.where(x, x), "method of the condition"),
    (lambda x, n: x.max(x), "maximum"),
    (lambda x, n: x[0, 0, 0], "too few axes"),
    (lambda x, n: x[None, 1:, 3], "index 3 is out of range"),
    (lambda x, n: x[..., ...], "one Ellipsis"),
    (lambda x, n: x[0.5], "integers"),
    (lambda x, n: x[::0], "step"),
    (lambda x, n: x[:n], "one number"),
    (lambda x, n: x[:, [True, False]], "does not fit"),
    (lambda x, n: x.reshape("M", -1), "not a named dimension"),
    (lambda x, n: x.reshape("N", 4), "cannot reshape"),
    (lambda x, n: x.split(2, axis=1), "equal parts"),
    (lambda x, n: x.softmax(2), "out of range"),
    (lambda x, n: x.layer_norm(np.ones(4, "f")), "broadcast"),
    (lambda x, n: x.gelu("fast"), "tanh"),
    (lambda x, n: x.sofmax(), "Did you mean 'softmax'"),
    (lambda x, n: x.depth_to_spaec(), "Did you mean 'depth_to_space'"),
    (lambda x, n: list(x), "cannot be iterated"),
    (lambda x, n: 1 in x, "cannot be iterated"),
]


def small_graph(opset=22):
    graph = Graph("small", opset=opset)
    return graph, graph.input("x", "float[N,3]"), graph.input("n", "int64[3]")


@pytest.mark.parametrize("opset", [9, 22])
@pytest.mark.parametrize(("call", "message"), REFUSED)
def test_a_refused_call_says_why_and_adds_nothing(opset, call, message):
    graph, x, n = small_graph(opset)
    with pytest.raises(GraphError, match=message):
        call(x, n)
    assert (list(graph.nodes), graph.initializers, x.consumers) == ([], [], [])


def test_what_an_old_opset_cannot_do_names_the_opset_that_can():
    _, x, _ = small_graph(9)
    with pytest.raises(GraphError, match="ceil_mode=True needs opset 10"):
        x[None].max_pool(2, ceil_mode=True)
    with pytest.raises(GraphError, match="Det needs opset 11"):
        x.det()
    with pytest.raises(GraphError, match="computed from opset 13"):
        x.reduce_sum(x.dim(0))


@pytest.mark.parametrize(
    ("call", "op_type"),
    [
        (lambda x: x.gelu(), "Gelu"),
        (lambda x: x.layer_norm([1, 1, 1]), "LayerNormalization"),
        (lambda x: x.softmax(0), "Softmax"),
        (lambda x: x[1:, ::-1], "Slice"),
        (lambda x: x.clip(0, 6), "Clip"),
        (lambda x: x <= 0, "LessOrEqual"),
        (lambda x: x.pad(1, axes=1), "Pad"),
        (lambda x: x.lp_normalization(p=1), "LpNormalization"),
        (lambda x: x.trilu(k=1), "Trilu"),
        (lambda x: x.nonzero(), "NonZero"),
    ],
)
def test_an_operator_that_exists_is_one_node(call, op_type):
    graph, x, _ = small_graph()
    call(x)
    assert [node.op_type for node in graph.nodes] == [op_type]


def test_names_survive_shape_arithmetic():
    _, x, _ = small_graph()
    assert x[:, None].tile(1, 4, 1).reshape(x.dim(0), -1)[::-1].shape == ("N", 12)


def test_outlets_still_behave_as_objects():
    _, x, n = small_graph()
    assert x != n
    assert {x: 1}[x] == 1
    assert not hasattr(x, "no_such_operator")
    assert copy.copy(x).name == "x"


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_untyped_values_in_a_function(dtype):
    function = Function("mix", attrs={"shift": 1})
    a = function.input("a")
    picked = (a > 0).where(a // -2, a % 3 + function.attr("shift"))
    function.output(picked.clip(-3, 3)[..., ::-1].reduce_sum(-1, keepdims=False) * 2)
    graph = Graph("main")
    graph.output(function(graph.input("x", dtype, [2, 5]), shift=2))
    x = sample(2, 5, dtype=dtype)
    expected = np.where(x > 0, x // -2, x % 3 + 2).clip(-3, 3).sum(-1) * 2
    np.testing.assert_allclose(run(graph, {"x": x})[0], expected, 1e-5, strict=True)


def test_attribute_references_as_axes_and_settings():
    function = Function("fold", attrs={"axis": 0, "axes": [0], "order": [0, 1], "slope": 0.5})
    a = function.input("a").transpose(function.attr("order")).leaky_relu(function.attr("slope"))
    function.output(a.softmax(function.attr("axis")).reduce_max(function.attr("axes"), False))
    graph = Graph("main")
    graph.output(function(graph.input("x", "float[2,3]"), order=[1, 0], axes=[1], slope=0.0))
    powers = np.exp(np.maximum(sample(2, 3).T, 0))
    (result,) = run(graph, {"x": sample(2, 3)})
    np.testing.assert_allclose(result, (powers / powers.sum(0)).max(1), 1e-5, strict=True)


def test_attribute_references_as_sizes():
    function = Function("best", attrs={"shape": None, "k": None})
    function.output(
        function.input("a").reshape(function.attr("shape")).top_k(function.attr("k"))[0]
    )
    graph = Graph("main")
    graph.output(function(graph.input("x", "float[6]"), shape=[2, 3], k=1))
    (result,) = run(graph, {"x": sample(6)})
    np.testing.assert_array_equal(result, sample(6).reshape(2, 3).max(1, keepdims=True))


def test_nodes_go_into_the_subgraph_being_built():
    graph = Graph("main")
    x, flag = graph.input("x", "float[4]"), graph.input("flag", "bool")
    graph.output(graph.if_(flag, lambda: x[::-1] // 3, lambda: x.softmax()))
    assert [node.op_type for node in graph.nodes] == ["If"]
    (result,) = run(graph, {"x": sample(4), "flag": np.array(True)})
    np.testing.assert_array_equal(result, sample(4)[::-1] // 3)


@pytest.mark.parametrize("wrong", [np.array([True, False]), "no", [0]])
@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("keepdims", lambda x, value: x.sum(0, keepdims=value)),
        ("keepdims", lambda x, value: x.argmax(keepdims=value)),
        ("select_last_index", lambda x, value: x.arg_min(select_last_index=value)),
        ("reverse", lambda x, value: x.cumsum(0, reverse=value)),
        ("largest", lambda x, value: x.top_k(1, largest=value)),
        ("allowzero", lambda x, value: x.reshape(-1, allowzero=value)),
        ("ceil_mode", lambda x, value: x.max_pool(2, ceil_mode=value)),
        ("count_include_pad", lambda x, value: x.average_pool(2, count_include_pad=value)),
        ("trans_b", lambda x, value: x[0].gemm(x[0], trans_b=value)),
    ],
)
def test_a_flag_is_true_or_false(name, call, wrong):
    x = Graph().input("x", "float[1,4,4]")
    call(x, np.True_)
    with pytest.raises(GraphError, match=f"{name} is True or False"):
        call(x, wrong)
