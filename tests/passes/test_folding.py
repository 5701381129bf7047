"""Constants, shape arithmetic, decided Ifs and duplicate weights."""

import numpy as np
import pytest

import graphkit as gk
from graphkit.passes import optimize
from graphkit.types import Tensor
from tests.passes.oracle import assert_same, op_types, optimized, parse, run, sample_feeds


def unreadable(*shape):
    return Tensor.lazy(np.dtype(np.float32), shape, lambda: pytest.fail("the weights were read"))


def left_of(text, opset=22):
    """The operators left by optimising a model that cannot be run, or not twice alike."""
    model = parse(text, opset)
    optimize(model)
    return op_types(model)


def test_constants_fold_through_several_outputs_and_open_sizes():
    model = parse("""g (float[2] x) => (float[2] y) {
        k = Constant<value = float[4] {3, 0, 5, 0}>()
        a, b = Split<num_outputs=2>(k)
        at = NonZero(k)
        f = Cast<to=1>(at)
        s = ReduceSum<keepdims=0>(f)
        c = Sum(a, b, s)
        y = Mul(x, c)
    }""")
    after = optimized(model)
    assert op_types(after) == "Mul"
    assert [(v.name, v.value.tolist()) for v in after.graph.initializers] == [("c", [10, 2])]


@pytest.mark.parametrize(
    "call",
    ["RandomNormal<shape=[2]>()", "RandomUniformLike(k)", "Bernoulli(k)", "Dropout(k, p, t)"],
)
def test_random_nodes_are_neither_folded_nor_merged(call):
    constants = "float[2] k = {0.5, 0.5}, float p = {0.5}, bool t = {1}"
    left = left_of(f"g () => (float[2] y) <{constants}> {{ a = {call} b = {call} y = Sub(a, b) }}")
    assert len(left.split()) == 3


@pytest.mark.parametrize("call", ["ConstantOfShape(s)", "Expand(k, s)", "Tile(k, s)"])
@pytest.mark.parametrize(("size", "is_folded"), [(8, True), (1000, False), (10**6, False)])
def test_results_are_sized_before_they_are_computed(call, size, is_folded):
    left = left_of(f"""g (float x) => (float[?,?] y)
        <int64[2] s = {{{size}, {size}}}, float[1,1] k = {{2}}> {{ a = {call} y = Mul(x, a) }}""")
    assert (left == "Mul") == is_folded


def test_many_small_results_cannot_add_up_without_limit():
    g = gk.Graph()
    x = g.input("x", "float[1]")
    for index in range(300):
        x = x + g.op.Expand(np.float32([index + 1]), [2**14])
    g.output(x, "y")
    model = gk.Model(g)
    optimize(model)
    assert 2**23 < sum(value.value.nbytes for value in g.initializers) < 2**24 + 2**16


def test_quantized_weights_stay_quantized():
    text = """g (float[2] x) => (float[2] y) <int8[2] q = {1, 2}, float s = {0.5}>
        { w = DequantizeLinear(q, s) y = Mul(x, w) }"""
    assert left_of(text) == "DequantizeLinear Mul"


@pytest.mark.parametrize(
    ("is_tied", "expected"), [(False, "MatMul"), (True, "Transpose MatMul Add")]
)
def test_large_weights_are_folded_only_if_they_are_not_copied(is_tied, expected):
    g = gk.Graph()
    w = g.initializer("w", np.random.default_rng(0).random((200, 200), np.float32))
    y = g.input("x", "float[1,1,200]") @ w.transpose()
    g.output(y + w if is_tied else y, "y")
    assert op_types(optimized(gk.Model(g))) == expected


def test_a_node_that_would_fail_is_left_to_fail_when_it_runs():
    text = """g () => (float[1] y) <float[2] k = {1, 2}, int64[1] i = {7}>
        { y = GatherElements(k, i) }"""
    assert left_of(text) == "GatherElements"


def test_a_sparse_constant_stays_sparse():
    g = gk.Graph()
    k = g.op.Constant(sparse_value=gk.SparseTensor(np.float32([1]), [3], [1000, 1000]))
    g.output(k.neg(), "y")
    optimize(gk.Model(g))
    assert op_types(g) == "Constant Neg"


def reshaping(sizes, source="float[N,M,4] x", attributes=""):
    """A Reshape of x to a list of n, m and c (its sizes), z0 (that of z) and some numbers."""
    return parse(f"""g ({source}, float[K] z) => (float[{",".join("?" * len(sizes.split()))}] y)
        <int64[1] i0 = {{0}}, int64[1] i1 = {{1}}, int64[1] i2 = {{2}}, int64[1] rest = {{-1}}> {{
        s = Shape(x)  n = Gather(s, i0)  m = Gather(s, i1)  c = Gather(s, i2)
        z0 = Shape(z)  nm = Mul(n, m)  mc = Mul(m, c)
        t = Concat<axis=0>({", ".join(sizes.split())})
        y = Reshape{attributes}(x, t)
    }}""")


@pytest.mark.parametrize("attributes", ["", "<allowzero=1>"])
@pytest.mark.parametrize(
    ("sizes", "target"),
    [
        ("n m i2 i2", [0, 0, 2, 2]),
        ("n rest", [0, -1]),
        ("nm c", [-1, 4]),
        ("n mc", None),  # [0, -1] would fail on an empty batch.
        ("m n c", None),
        ("z0 m c", None),
    ],
)
def test_computed_shapes_become_constants(sizes, target, attributes):
    model = reshaping(sizes, attributes=attributes)
    runs = [sample_feeds(model, N=2, K=2)]
    if "rest" not in sizes and (attributes or sizes.startswith("n ")):
        runs.append(sample_feeds(model, N=0, K=0))
    found = optimized(model, *runs).graph["y"].producer.inputs[1].value
    assert (None if found is None else found.tolist()) == target


def test_a_size_of_zero_in_a_target_is_not_taken_for_the_result():
    model = parse("""g (float[3,4] x, float[K] z) => (int64[1] y) <int64[1] four = {4}> {
        k = Shape(z)  t = Concat<axis=0>(k, four)  r = Reshape(x, t)  y = Shape<end=1>(r)
    }""")
    optimized(model, sample_feeds(model, K=3), sample_feeds(model, K=0))


@pytest.mark.parametrize(
    ("first", "second", "shapes"),
    [("N", "N", 1), ("N", "M", 2), ("?", "?", 2), ("None", "None", 2)],
)
def test_shapes_that_are_provably_equal_are_read_once(first, second, shapes):
    model = parse(f"""g (float[{first},2] x, float[{second},2] z) => (int64[2] y) {{
        r = Relu(z)  a = Shape(x)  b = Shape(r)  y = Add(a, b)
    }}""")
    assert op_types(optimized(model)) == "Shape " * shapes + "Add"


def test_sizes_that_nobody_named_are_followed_too():
    model = parse("""g (float[N] x, float[M] z) => (float[?] y, int64[1] n) {
        a = Add(x, z)  y = Mul(a, z)  s = Shape(a)  t = Shape(y)  n = Sub(s, t)
    }""")
    after = optimized(model, sample_feeds(model, N=1), sample_feeds(model, M=1))
    assert op_types(after) == "Add Mul Constant"


def test_stale_declared_shapes_decide_nothing():
    model = parse("""g (float[N] x) => (int64[2] y, float[?,?] z)
        <int64[1,2] at, float[1,2] f, int64[2] s = {1, 2}> {
        at = NonZero(x)  y = Shape(at)  f = Cast<to=1>(at)  z = Expand(f, s)
    }""")
    optimize(model)
    assert op_types(model) == "NonZero Shape Cast Expand"


def test_a_loop_may_change_the_shape_that_its_body_declares():
    model = parse("""g (float[1] x) => (float[?] y, int64[?,1] sizes) <int64 n = {3}> {
        y, sizes = Loop<body = b (int64 i, bool c, float[1] s) => (bool d, float[?] t, int64[1] k) {
            d = Identity(c)  t = Concat<axis=0>(s, s)  k = Shape(s)
        }>(n, , x)
    }""")
    optimize(model)
    assert "Shape" in op_types(model)


def test_ifs_are_decided_by_shapes_at_any_depth():
    model = parse("""g (float[N,3] x) => (float[N,3] y, float[N,3] z) <int64[1] three = {3}> {
        s = Shape<start=1>(x)
        c = Equal(s, three)
        unused = Cos(x)
        y, z = If(c) <
            then_branch = a () => (float[N,3] p, float[N,3] q) <float k = {2}> {
                p = Mul(x, k)
                d = Not(c)
                q = If(d) <then_branch = b () => (float[N,3] r) { r = Neg(p) },
                           else_branch = e () => (float[N,3] r) { r = Sin(p) }>
            },
            else_branch = f () => (float[N,3] p, float[N,3] q) { p = Neg(unused)  q = Neg(x) }>
    }""")
    assert op_types(optimized(model)) == "Mul Sin"


def test_a_branch_may_return_a_value_twice_or_an_initializer():
    model = parse("""g (float[2] x) => (float[2] u, float[2] v, float[2] w) <bool c = {1}> {
        u, v, w = If(c) <
            then_branch = a () => (float[2] p, float[2] p, float[2] k) <float[2] k = {1, 2}>
                { p = Sin(x) },
            else_branch = b () => (float[2] p, float[2] q, float[2] r)
                { p = Neg(x)  q = Neg(x)  r = Neg(x) }>
    }""")
    x = np.float32([3, 4])
    optimize(model)
    assert_same(run(model, {"x": x}), {"u": np.sin(x), "v": np.sin(x), "w": np.float32([1, 2])})
    assert op_types(model) == "Sin Identity Constant"


def test_branches_share_with_the_graph_around_them_but_not_with_each_other():
    g = gk.Graph()
    x, c = g.input("x", "float[2]"), g.input("c", "bool")
    outer = x.sin()
    g.output(g.if_(c, lambda: x.sin() + x.cos(), lambda: x.sin() - x.cos()) * outer, "y")
    runs = [{"x": np.float32([1, 2]), "c": np.array(truth)} for truth in (True, False)]
    assert op_types(optimized(gk.Model(g), *runs)) == "Sin If Mul Cos Add Cos Sub"


def test_duplicate_weights_are_told_apart_by_every_bit():
    same = np.zeros(1000, np.float32)
    g = gk.Graph()
    x = g.input("x", "float[1000]")
    g.initializer("default", same, overridable=True)
    almost = np.append(same[1:], np.float32(-0.0))
    for name, data in [("a", same), ("b", same), ("c", almost)]:
        x = x.maximum(g.initializer(name, data))
    g.output(x.maximum(g["default"]), "y")
    assert [v.name for v in optimized(gk.Model(g)).graph.initializers] == ["default", "a", "c"]


def test_weights_in_a_file_are_compared_without_being_decoded(tmp_path):
    g = gk.Graph()
    x = g.input("x", "float[1,1,300]")
    for name, seed in [("a", 0), ("b", 1), ("c", 0)]:
        x = x @ g.initializer(name, np.random.default_rng(seed).random((300, 300), np.float32))
    g.output(x, "y")
    gk.Model(g).save(tmp_path / "model.onnx", external_data=True)
    kept = gk.load(tmp_path / "model.onnx").optimize().graph.initializers
    assert [(value.name, value.initializer._array) for value in kept] == [("a", None), ("b", None)]


def test_weights_that_nothing_could_change_are_not_read():
    g = gk.Graph()
    x = g.input("x", "float[1,2,500]") @ g.initializer("w", unreadable(500, 400))
    g.output(x.identity() + g.initializer("b", unreadable(99, 2, 400)), "y")
    optimize(gk.Model(g))
    assert op_types(g) == "MatMul Add"


@pytest.mark.parametrize(
    ("mask", "left"),
    [
        (lambda op, x: op.ConstantOfShape(op.Shape(x)), "Relu"),
        (lambda op, x: op.Expand(np.float32(0), [300, 300]), "Relu"),
        (lambda op, x: op.Where(np.ones((300, 300), bool), np.float32(0), np.float32(-9)), "Relu"),
        (lambda op, x: op.Where(np.eye(300) > 0, np.float32(0), np.float32(-9)), "Relu Where Add"),
        (lambda op, x: op.Expand(np.float32(0), [2, 300, 300]), "Relu Expand Add"),
        (lambda op, x: op.Expand(np.float32(1), [300, 300]), "Relu Expand Add"),
    ],
)
def test_a_mask_of_zeros_goes_though_it_is_too_large_to_fold(mask, left):
    g = gk.Graph()
    x = g.input("x", "float[300,300]").relu()
    g.output(x + mask(g.op, x), "y")
    assert op_types(optimized(gk.Model(g))) == left
