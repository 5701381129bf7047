import attrs
import numpy as np
import onnx
import pytest

import graphkit as gk
from tests.passes.oracle import op_types, parse, run, sample_feeds

pytestmark = pytest.mark.filterwarnings("error")


def assert_by_sample(old, model, join=np.concatenate):
    onnx.checker.check_model(model.to_proto(), full_check=True)
    x = sample_feeds(model, N=3)["x"]
    parts = [run(old, {"x": sample[None]}) for sample in x]
    for name, result in run(model, {"x": x}).items():
        np.testing.assert_allclose(
            result, join([part[name] for part in parts]), 1e-5, 1e-5, strict=True
        )


REPAIRED = {
    "scatter": """g (float[1,3] x) => (float[1,3] y)
        <int64[1,1,2] at = {0, -1}, float[1,1] zero = {0}> { y = ScatterND(x, at, zero) }""",
    "the last token": """g (float[1,4,2] x) => (float[1,2] y)
        <int64[2] rows = {4, 2}, int64[1] axis = {2}> {
        score = ReduceSum<keepdims = 0>(x, axis)
        at = ArgMax<axis = 1, keepdims = 0>(score)
        flat = Reshape(x, rows)
        y = Gather(flat, at) }""",
    "squeezed and given back": """g (float[1,4,2,2] x) => (float[1,4] y) <int64[1] front = {0}>
        { a = GlobalAveragePool(x)\n b = Squeeze(a)\n y = Unsqueeze(b, front) }""",
    "a computed size beside a constant": """g (float[1,2,3] x) => (float[1,6] y)
        <int64[1] one = {1}>
        { s = Size(x)\n t = Reshape(s, one)\n u = Concat<axis = 0>(one, t)\n y = Reshape(x, u) }""",
    "two views joined and parted": """g (float[1,3] x) => (float[1,3] y) <int64[2] s = {1, 1}> {
        n = Neg(x)
        both = Concat<axis = 0>(x, n)
        p = Softmax(both)
        a, b = Split(p, s)
        y = Sub(a, b) }""",
    "steps first, with transposes written as reshapes": """g (float[1,3,2] x) => (float[1,3,2] y)
        <int64[3] steps = {3, 1, 2}, int64[3] back = {1, 3, 2},
         float[2,1,2] w = {1, 2, 3, 4}, float[2,1,1] r = {1, -1}> {
        s = Reshape(x, steps)
        h = RNN<hidden_size = 1, direction = "bidirectional">(s, w, r)
        joined = Reshape(h, steps)
        again = RNN<hidden_size = 1, direction = "bidirectional">(joined, w, r)
        y = Reshape(again, back) }""",
    "heads with no axis for the batch": """g (float[1,3,4] x) => (float[1,2,3,3] y)
        <int64[3] heads = {3, 2, 2}, int64[4] back = {1, 2, 3, 3}> {
        parts = Reshape(x, heads)
        q = Transpose<perm = [1, 0, 2]>(parts)
        k = Transpose<perm = [1, 2, 0]>(parts)
        scores = MatMul(q, k)
        y = Reshape(scores, back) }""",
    "unpooling": """g (float[1,2,4] x) => (float[1,2,4] y) {
        p, at = MaxPool<kernel_shape = [2], strides = [2]>(x)
        y = MaxUnpool<kernel_shape = [2], strides = [2]>(p, at) }""",
}


@pytest.mark.parametrize("name", REPAIRED)
def test_repairs(name):
    old = parse(REPAIRED[name])
    model = old.copy().set_batch("N", verify=True)
    assert "Loop" not in op_types(model)
    assert_by_sample(old, model)


BEST_TWO = """g (float[1,2,2] x) => (float[1,2] y)
    <int64[1] all = {-1}, int64[1] k = {2}, int64[2] row = {1, 2}> {
    t = Tanh(x)
    flat = Reshape(t, all)
    [culprit] best, where = TopK(flat, k)
    r = Reshape(best, row)
    y = Exp(r) }"""


def test_only_the_node_that_refuses_is_looped_over():
    old = parse(BEST_TWO)
    with pytest.raises(gk.GraphError, match=r"'culprit'.*along the batch axis.*loop=True"):
        old.set_batch("N")
    for batch in ("N", 3):
        model = old.copy().set_batch(batch, loop=True, verify=True)
        (loop,) = model.graph.find(op="Loop")
        assert {"Tanh", "TopK", "Exp"} & set(op_types(loop.attrs["body"]).split()) == {"TopK"}
        assert model.graph.outputs["y"].shape == (batch, 2)
        assert_by_sample(old, model)


@pytest.mark.parametrize("opset", [7, 9, 11, 22])
def test_a_loop_in_any_opset(opset):
    text = "g (float[1,3] x) => (float[1,3] y) { m = ReduceMax<keepdims = 0>(x)\n y = Sub(x, m) }"
    old = parse(text, opset)
    assert_by_sample(old, old.copy().set_batch("N", loop=True, verify=True))


@pytest.mark.parametrize("call", ["ReduceSum<keepdims = 0>(x)", "Squeeze(x)"])
def test_a_loop_stacks_an_output_that_has_no_batch_axis(call):
    old = parse(f"g (float[1,3] x) => (y) {{ y = {call} }}")
    assert_by_sample(old, old.copy().set_batch("N", loop=True, verify=True), np.stack)


def test_results_of_unknown_size_are_joined_with_a_warning():
    old = parse("g (float[1,5] x) => (int64[2,K] y) { r = Relu(x)\n y = NonZero(r) }")
    with pytest.warns(UserWarning, match="end to end"):
        model = old.copy().set_batch("N", loop=True)
    assert_by_sample(old, model, lambda parts: np.concatenate(parts, 1))


def test_a_loop_takes_groups_of_the_old_size():
    old = parse("g (float[2,3] x) => (y) <float[2,1] rows = {1, 2}> { y = Add(x, rows) }")
    with pytest.warns(UserWarning, match="groups of 2"):
        model = old.set_batch("N", loop=True, verify=True)
    assert run(model, {"x": np.zeros((3, 3), np.float32)})["y"][:, 0].tolist() == [1, 2, 1]


def test_an_unknown_operator_warns_once_or_is_looped_over():
    text = "g (float[1,3] x) => (float[1,5] y) { [first] a = my.Op(x)\n y = my.Op(a) }"
    with pytest.warns(UserWarning, match="'first'.*not known to keep.*1 more") as caught:
        assert parse(text).set_batch("N").graph.outputs[0].shape == ("N", 5)
    assert len(caught) == 1
    model = parse(text).set_batch("N", loop=True)
    assert model.graph.outputs[0].shape == ("N", 5)
    assert not [node for node in model.graph.nodes if node.domain == "my"]


def test_a_function_stays_unless_it_needs_repair():
    model = parse(
        """g (float[1,2,3] x) => (float[1,6] y) { a = my.Plain(x)\n y = my.Fixed(a) }
        <domain: "my", opset_import: ["": 22]> Plain (v) => (w) { w = Relu(v) }
        <domain: "my", opset_import: ["": 22]>
        Fixed (v) => (w) { s = Constant<value = int64[2] {1, 6}>()\n w = Reshape(v, s) }"""
    )
    old = model.copy()
    assert [function.name for function in model.set_batch("N").functions] == ["Plain"]
    assert_by_sample(old, model)


@pytest.mark.parametrize("shape", ["1,4", "1,-1"])
def test_a_batch_that_was_only_renamed_is_repaired_under_its_own_name(shape):
    text = (
        f"g (float[N,2,2] x) => (float[N,4] y) <int64[2] s = {{{shape}}}> {{ y = Reshape(x, s) }}"
    )
    assert_by_sample(parse(text), parse(text).set_batch("N"))


def test_an_unnamed_axis_that_meets_the_batch_is_the_batch():
    old = parse(
        """g (float[1,3] x, float[2,?,3] state, float[5,?] table) => (y) <int64 first = {0}> {
        h = Gather(state, first)
        a = Add(x, h)
        t = ReduceSum<keepdims = 0>(table)
        y = Mul(a, t) }"""
    )
    model = old.copy().set_batch("N", verify=True)
    shapes = [value.shape for value in (*model.graph.inputs, *model.graph.outputs)]
    assert shapes == [("N", 3), (2, "N", 3), (5, None), ("N", 3)]
    assert op_types(model) == op_types(old)


@pytest.mark.parametrize("is_described", [True, False])
def test_an_operator_of_onnx_runtime_stays(is_described, monkeypatch):
    if not is_described:
        monkeypatch.setattr(gk.Node, "schema", property(without_axes(gk.Node.schema.fget)))
    g = gk.Graph("fused", opset=17)
    x = g.input("x", "float[1,3,4]")
    weights = np.random.default_rng(0).standard_normal((4, 12), np.float32)
    fused = g.op("Attention", x, weights, weights[0], domain="com.microsoft", num_heads=2)
    g.output(g.op.Reshape(fused, [1, 12]), "y")
    old = gk.Model(g)
    model = old.copy().set_batch("N", verify=True)
    assert op_types(model) == "Attention Reshape"
    assert_by_sample(old, model)


def without_axes(schema_of):
    def schema(node):
        found = schema_of(node)
        return attrs.evolve(found, axes=None) if found and found.body else found

    return schema


def test_a_vector_from_a_loop_follows_the_batch_axis_that_it_meets():
    old = parse("""g (float[1,3] x) => (y) <float[3] w = {1, 2, 3}> {
        top = ReduceMax<keepdims=0>(x)
        gains = Mul(top, w)
        y = Mul(x, gains)
    }""")
    assert_by_sample(old, old.copy().set_batch("N", loop=True))
