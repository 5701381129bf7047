import numpy as np
import pytest

import graphkit as gk
from tests.edit.patterns import gelu, graph_of, layer_norm, parse
from tests.edit.random_edits import snapshot
from tests.support import CASES


@pytest.mark.parametrize("opset", [7, 11, 13, 18, 20])
@pytest.mark.parametrize("dtype", ["float16", "float", "double"])
@pytest.mark.parametrize("axis", [-1, 2])
def test_one_pattern_matches_every_opset_dtype_and_axis(opset, dtype, axis):
    g = gk.Graph(opset=opset)
    x, scale = g.input("x", f"{dtype}[N,3,4]"), g.input("scale", f"{dtype}[4]")
    centred = x - x.reduce_mean([axis])
    y = centred / (0.25 + (centred**2).reduce_mean([axis])).sqrt() * scale + [1, 2, 3, 4]
    (found,) = g.match(layer_norm)
    assert (found.outputs, len(found.nodes)) == ([y], 9)
    assert (found["x"], found["gain"], found["eps"].value) == (x, scale, 0.25)


def test_a_lookalike_is_missed_and_explained():
    g = gk.load(CASES / "layernorm_lookalike" / "model.onnxtxt").graph
    assert g.match(layer_norm) == []
    assert "keepdims is 0, where the pattern has 1" in g.explain_miss(layer_norm, g["y"].producer)


@pytest.mark.parametrize(
    ("body", "pattern", "count"),
    [
        ("k = Constant<value_int = 2>() y = Pow(x, k)", lambda x: x**2.0, 1),
        ("k = Constant<value_float = 2.0>() y = Pow(k, x)", lambda x: x**2, 0),
        ("k = Constant<value_float = 0.1>() y = Mul(k, x)", lambda x: x * 0.1, 1),
        ("k = Constant<value_float = 0.1000001>() y = Mul(k, x)", lambda x: x * 0.1, 0),
        ("k = Constant<value_floats = [2.0]>() y = Mul(x, k)", lambda x: x * 2, 1),
        ("k = Constant<value = float[1,1,1] {2}>() y = Mul(x, k)", lambda x: x * 2, 0),
        ("k = Constant<value_ints = [0]>() y = Gather(x, k)", lambda x: x.gather(0), 0),
        ("y = Add(x, x)", lambda a: a + a, 1),
        ("y = Add(x, w)", lambda a: a + a, 0),
        ("y = Add(x, x)", lambda a, b: a + b, 1),
        ("r = Relu(w) y = Sub(r, x)", lambda a, b: a - b.relu(), 0),
        ("r = Relu(x) s = Relu(x) y = Mul(r, s)", lambda a: a.relu().square(), 1),
        ("r = Relu(x) y = Mul(r, r)", lambda a: a.relu() * a.relu(), 1),
        ("y = LeakyRelu<alpha = 0.01>(x)", lambda x: x.leaky_relu(), 1),
        ("y = LeakyRelu(x)", lambda x: x.leaky_relu(0.01), 1),
        ("y = LeakyRelu<alpha = 0.2>(x)", lambda x: x.leaky_relu(), 0),
        ("y = Transpose(x)", lambda x: x.transpose(1, 0), 1),
        ("y = Transpose<perm = [0, 1]>(x)", lambda x: x.T, 0),
        ("y = ReduceMax<axes = [1, 0]>(x)", lambda x: x.reduce_max(), 1),
        ("y = ReduceMax<axes = [1]>(x)", lambda op, x: op.ReduceMax(x, [-1]), 1),
        ("k = Constant<value_ints = [1]>() y = ReduceSum(x, k)",
         lambda op, x: op.ReduceSum(x, axes=[-1]), 1),
        ("y = Gemm<transB = 1>(x, w)", lambda a, b, c: a.gemm(b, c, trans_b=True), 0),
        ("y = Gemm<transB = 1>(x, w)", lambda a, b, c=None: a.gemm(b, c, trans_b=True), 1),
        ("y = Cast<to = 7>(x)", lambda x: x.cast("int32"), 0),
        ("y = my.Relu(x)", lambda x: x.relu(), 0),
        ("y = my.Relu(x)", lambda op, x: op("Relu", x, domain="my"), 1),
        ("y, z = Split(x)", lambda x: x.split(2)[1].identity(), 0),
        ("y, z = Split(x)", lambda x: x.split(2), 1),
        ("r = RandomNormalLike(x) s = RandomNormalLike(x) y = Mul(r, s)",
         lambda x: x.random_normal_like().square(), 0),
    ],
)  # fmt: skip
def test_what_matches(body, pattern, count):
    assert len(graph_of(body).match(pattern)) == count


def test_an_overridable_initializer_is_no_constant():
    g = gk.Graph()
    g.input("x", "float[2]") * g.initializer("k", np.float32(2), overridable=True)
    assert g.match(lambda x: x * 2) == []


def test_scalars_are_not_rounded_to_float32_for_a_double_model():
    g = gk.Graph()
    x = g.input("x", "double[2]")
    exact, _ = x * 0.1, x * float(np.float32(0.1))
    assert [found.outputs for found in g.match(lambda x: x * 0.1)] == [[exact]]


def test_window_defaults_may_be_written_or_not():
    g = gk.Graph()
    x, w = g.input("x", "float[1,2,5,5]"), g.input("w", "float[2,2,3,3]")
    plain, written = x.conv(w), x.conv(w, kernel_shape=3, strides=1, pads=0, dilations=1, group=1)
    x.conv(w, pads=1)
    assert [m.outputs[0] for m in g.match(lambda x, w: x.conv(w))] == [plain, written]
    found = g.match(lambda x, w, *, pads: x.conv(w, pads=pads))
    assert [m["pads"] for m in found] == [[0] * 4, [0] * 4, [1] * 4]


@pytest.mark.parametrize(("axis", "count"), [(1, 0), (2, 1)])
def test_an_old_softmax_matches_only_where_it_means_the_same(axis, count):
    g = gk.Graph(opset=11)
    g.op.Softmax(g.input("x", "float[2,3,4]"), axis=axis)
    assert len(g.match(lambda x: x.softmax(axis))) == count


@pytest.mark.parametrize("opset", [11, 20])
def test_a_method_matches_what_it_builds_at_any_opset(opset):
    g = gk.Graph(opset=opset)
    g.input("x", "float[2]").gelu()
    assert len(g.match(lambda x: x.gelu())) == 1
    assert len(g.match(gelu)) == (opset < 20)


@pytest.mark.parametrize("opset", [11, 22])
@pytest.mark.parametrize(
    ("types", "pattern"),
    [
        (["float[4]"], lambda x: x.clip(0, 6)),
        (["float[4]", "float", "float"], lambda x, low, high: x.clip(low, high)),
        (["float[4]", "int64[2]"], lambda x, shape: x.reshape(shape)),
        (["float[4]", "float[2,2]"], lambda x, y: x.reshape(y.shape_of())),
        (["float[N,4,4]"], lambda x: x[:, 0, None, ::2]),
        (["float[N,4,4]"], lambda x: x @ x.mT),
        (["int32[4]", "int32[4]"], lambda a, b: a // b % 3),
        (["bool[4]", "float[4]"], lambda c, x: (~c & (x <= 1)).where(x, 0)),
        (["float[1,2,8,8]"], lambda x: x.resize(scales=[1, 1, 2, 2])),
        (["float[1,2,8,8]", "float[2,2,3,3]", "float[2]"],
         lambda x, w, b: x.conv(w, b, pads=1).relu()),
    ],
)  # fmt: skip
def test_code_that_depends_on_types_matches_what_it_builds(opset, types, pattern):
    g = gk.Graph(opset=opset)
    result = pattern(*(g.input(f"x{index}", type_) for index, type_ in enumerate(types)))
    assert g.explain_miss(pattern, result.producer) is None


def test_the_integer_form_of_a_pattern_matches_integers_only():
    g = gk.Graph()
    g.input("x", "float[4]").maximum(0)
    whole = g.input("n", "int32[4]").identity().relu()
    assert [found.outputs for found in g.match(lambda x: x.relu())] == [[whole]]
    assert g.match(lambda x: x.floor()) == []


@pytest.mark.parametrize("opset", [9, 13, 18])
def test_captures_have_one_form_in_every_opset(opset):
    g = gk.Graph(opset=opset)
    g.input("x", "float[2,3]").reduce_sum([1]).clip(0, 6).leaky_relu() * 0.5

    def pattern(x, high, *, axes, low, alpha, factor):
        return x.graph.op.Clip(x.reduce_sum(axes), low, high).leaky_relu(alpha) * factor

    (found,) = g.match(pattern)
    assert (found["axes"], found["low"], found["high"].value, found["factor"]) == ([1], 0, 6, 0.5)
    assert found["alpha"] == pytest.approx(0.01)


def test_a_repeated_capture_must_agree():
    def pattern(x, *, axes):
        return x.reduce_max(axes) - x.reduce_min(axes)

    body = "a = ReduceMax<axes = [1]>(x) b = ReduceMin<axes = [{}]>(x) y = Sub(a, b)"
    assert [len(graph_of(body.format(axis)).match(pattern)) for axis in (-1, 0)] == [1, 0]


@pytest.mark.parametrize(
    "where",
    [
        lambda a, b: b.name == "x",
        lambda b: b.name == "x",
        lambda first, second: second.name == "x",
        lambda *values: values[1].name == "x",
        lambda match: match["b"].name == "x",
    ],
)
def test_where_takes_arguments_by_name_or_in_order_and_sees_each_commutation(where):
    (found,) = graph_of("y = Add(x, w)").match(lambda a, b: a + b, where)
    assert found["a"].name == "w"


def test_a_pattern_may_close_over_the_graph_without_changing_it():
    model = parse("a = Mul(x, w) b = Mul(x, x) y = Add(a, b)")
    g, before = model.graph, snapshot(model)
    assert [found.outputs for found in g.match(lambda v: g.op.Mul(g["w"], v))] == [[g["a"]]]
    assert snapshot(model) == before


def test_isolation():
    g = graph_of("a = Neg(x) b = Exp(a) c = Neg(b) d = Exp(c) y = Add(d, c)")
    assert [found.is_isolated for found in g.match(lambda x: (-x).exp())] == [True, False]


@pytest.mark.parametrize(
    ("pattern", "where", "reason"),
    [
        (lambda x: x.exp(), None, "'last' is Mul, where the pattern has Exp"),
        (lambda x: x.exp() * 2, None, "(from Relu), where the pattern has Exp"),
        (lambda x: x.relu() * 3, None, "input 1 is the constant 2.0, where the pattern has 3"),
        (lambda x: x * x, None, "the pattern's x is already 'r'"),
        (lambda x: x.relu() * 2, lambda x: False, "`where` refuses"),
    ],
)
def test_a_miss_is_explained(pattern, where, reason):
    g = graph_of("r = Relu(x) k = Constant<value_float = 2.0>() [last] y = Mul(r, k)")
    assert reason in g.explain_miss(pattern, "last", where)
    assert g.explain_miss(lambda x: 2 * x.relu(), "last") is None


@pytest.mark.parametrize(
    ("pattern", "where", "message"),
    [
        ("Relu", None, "is a function"),
        (lambda x: x, None, "results of its operators"),
        (lambda x, y: x.relu(), None, "argument 'y'"),
        (lambda *xs: xs[0].relu(), None, "names each"),
        (lambda x, alpha: x.elu(alpha), None, "keyword-only"),
        (lambda op, x: op.Rellu(x), None, "Did you mean 'Relu'"),
        (lambda x, bias: x + bias, lambda bais: True, "Did you mean 'bias'"),
        (lambda c, x: x.graph.if_(c, lambda: x + 1, lambda: x - 1), None, "subgraphs"),
    ],
)
def test_a_bad_pattern_is_refused(pattern, where, message):
    with pytest.raises(gk.GraphError, match=message):
        graph_of("y = Relu(x)").match(pattern, where)


SPELLED_OUT = {
    "softmax": lambda x, w: x.softmax(axis=1) + w,
    "log_softmax": lambda x, w: x.log_softmax(axis=-3) + w,
    "hardmax": lambda x, w: x.hardmax(axis=0) + w,
    "layer_norm": lambda x, w: x.layer_norm(w, w, axis=2),
    "rms_norm": lambda x, w: x.rms_norm(w, axis=1),
    "gelu": lambda x, w: x.gelu() + w,
    "transposed": lambda w, x: w @ x.mT,
}


@pytest.mark.parametrize("opset", [7, 11, 13, 18, 23])
@pytest.mark.parametrize("name", SPELLED_OUT)
def test_a_method_matches_the_way_it_is_spelled_out(name, opset):
    g = gk.Graph(opset=opset)
    values = {"x": g.input("x", "float[N,4,4]"), "w": g.input("w", "float[4]")}
    y = SPELLED_OUT[name](**values)
    assert [found.outputs for found in g.match(SPELLED_OUT[name])] == [[y]]


def test_layer_norm_matches_its_half_precision_spelling():
    g = gk.Graph(opset=13)
    y = g.input("x", "float16[N,4]").layer_norm()
    assert [y] in [found.outputs for found in g.match(lambda x: x.layer_norm())]


def test_a_form_for_one_rank_does_not_match_a_value_of_another():
    g = gk.Graph(opset=13)
    g.input("x", "float[2,3,4,5]").layer_norm(axis=3)
    assert len(g.match(lambda x: x.layer_norm(axis=3))) == 1
    assert g.match(lambda x: x.layer_norm(axis=2)) == []


@pytest.mark.parametrize("opset", [11, 22])
def test_cast_like_matches_a_cast_to_that_dtype_only(opset):
    g = gk.Graph(opset=opset)
    base, power = g.input("base", "float[2]"), g.input("power", "double[2]")
    right = g.op.Pow(base, power.cast_like(base))
    if opset >= 12:
        g.op.Pow(base, power.cast("int64"))
    found = g.match(lambda x, y, op: op.Pow(x, y.cast_like(x)))
    assert [each.outputs for each in found] == [[right]]


def test_a_pattern_that_returns_its_argument_gets_no_hint_about_attributes():
    with pytest.raises(gk.GraphError, match="returns the results") as caught:
        gk.Graph().match(lambda x: x)
    assert "capture" not in str(caught.value)


def square(x):
    return gk.either(x * x, x**2)


def optional_relu(x):
    return gk.either(x.relu(), x)


TWO = "two = Constant<value_float = 2.0>()"


@pytest.mark.parametrize(
    ("body", "pattern", "sizes"),
    [
        ("y = Mul(x, x)", square, [1]),
        (f"{TWO} y = Pow(x, two)", square, [1]),
        ("y = Mul(x, w)", square, []),
        (f"{TWO} s = Pow(x, two) y = Exp(s)", lambda x: square(x).exp(), [2]),
        ("r = Relu(x) y = Exp(r)", lambda x: optional_relu(x).exp(), [2]),
        ("r = Neg(x) y = Exp(r)", lambda x: optional_relu(x).exp(), [1]),
        ("r = Relu(x) e = Exp(r) y = Sub(e, r)", lambda x: optional_relu(x).exp() - x, [2]),
        ("r = Relu(x) y = Sub(r, x)", lambda x: (r := optional_relu(x)) - r, []),
        ("r = Relu(x) y = Sub(r, x)", lambda x: optional_relu(x) - optional_relu(x), [2]),
        ("y = Abs(x)", lambda x: gk.either(-x, gk.either(x.exp(), x.abs())), [1]),
        ("y = Neg(x) z = Mul(x, x)", lambda x: (-x, square(x)), [2]),
        ("y = Neg(x) s = Mul(x, x) z = Exp(s)", lambda x: (-x, square(x).exp()), [3]),
        ("y = Neg(x) z = Sub(x, w)", lambda a, b: (-a, a - gk.either(a.exp(), b)), [2]),
        ("y = Neg(x) z = Mul(w, w)", lambda x: (-x, square(x)), []),
    ],
)
def test_alternatives(body, pattern, sizes):
    assert [len(found.nodes) for found in graph_of(body).match(pattern)] == sizes


def test_an_argument_of_another_alternative_is_none_and_where_may_choose():
    def pattern(x, bias, *, alpha):
        return gk.either(x + bias, x.elu(alpha), x).exp()

    g = graph_of("a = Add(x, w) y = Exp(a)")
    assert dict(g.match(pattern)[0].arguments) == {"x": g["x"], "bias": g["w"], "alpha": None}
    assert g.match(pattern, lambda bias: bias is None)[0]["x"] is g["a"]


def test_alternatives_are_not_multiplied_out():
    def pattern(x):
        for _ in range(40):
            x = gk.either(x.sin(), x.cos())
        return x

    g = gk.Graph()
    y = g.input("x", "float[2]")
    for index in range(40):
        y = y.sin() if index % 3 else y.cos()
    assert [found.outputs for found in g.match(pattern)] == [[y]]


def test_alternatives_keep_the_type_that_they_share():
    g = gk.Graph()
    y = g.input("x", "float[2,3,4]").relu().mT
    assert [found.outputs for found in g.match(lambda x: optional_relu(x).mT)] == [[y]]


def test_a_rewrite_replaces_each_alternative():
    model = parse(f"{TWO} a = Mul(x, x) b = Pow(w, two) c = Add(a, b) y = Sqrt(c)")
    assert model.rewrite(square, lambda x: x.abs()) == 2
    assert [node.op_type for node in model.graph.nodes] == ["Abs", "Abs", "Add", "Sqrt"]


@pytest.mark.parametrize(
    ("body", "pattern", "reason"),
    [
        ("y = Add(x, x)", square, "is Add, where the pattern has Mul or Pow."),
        ("s = Add(x, x) y = Exp(s)", lambda x: square(x).exp(), "the pattern has Mul or Pow."),
        ("s = Pow(x, w) y = Exp(s)", lambda x: square(x).exp(), "where the pattern has 2."),
        ("s = Mul(x, w) y = Exp(s)", lambda x: square(x).exp(), "the pattern's x is already 'x'"),
    ],
)
def test_a_miss_of_every_alternative_is_explained(body, pattern, reason):
    g = graph_of(body)
    assert reason in g.explain_miss(pattern, g["y"].producer)


def test_misused_alternatives_are_refused():
    g = graph_of("y = Relu(x)")
    for pattern in (lambda x: gk.either(), lambda x: gk.either(x.relu(), 2)):
        with pytest.raises(gk.GraphError, match="one or more of a pattern's values"):
            g.match(pattern)
    with pytest.raises(gk.GraphError, match="returns the results"):
        g.match(optional_relu)
    with pytest.raises(gk.GraphError, match="cannot build nodes"):
        gk.either(g["x"], g["y"])
