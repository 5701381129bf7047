import numpy as np
import onnx
import pytest

import graphkit as gk
from tests.passes.oracle import op_types, parse, sample_feeds
from tests.support import assert_close, run_onnxruntime

TWO_INPUTS = "g (float[N,L] a, float[N,L] b) => (float[N,L] y) { [add] y = Add(a, b) }"


def shapes(model):
    return [value.shape for value in (*model.graph.inputs, *model.graph.outputs)]


def test_a_name_is_bound_in_every_input():
    assert shapes(parse(TWO_INPUTS).set_input_shapes({"a": [2, "T"]})) == [(2, "T")] * 3


def test_declared_shapes_follow_through_unknown_operators():
    model = parse("g (float[N,L] x) => (float[N,L,8] y) { y = my.Op(x) }")
    assert shapes(model.set_batch("B")) == [("B", "L"), ("B", "L", 8)]
    assert shapes(model.set_input_shapes({"x": [2, 5]})) == [(2, 5), (2, 5, 8)]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"aa": [1, 2]}, "no input 'aa'. Did you mean 'a'"),
        ({"a": [1, 2], "b": [3, 2]}, "'N' is given as 1, but 3"),
        ({"a": [2, 3], "b": [4]}, "'add'"),
        ({"a": [-1, 3]}, "A dimension is"),
        ([1, 2], "map input names"),
    ],
)
def test_bad_shapes_change_nothing(given, message):
    model = parse(TWO_INPUTS)
    before = model.to_proto()
    with pytest.raises(gk.GraphError, match=message):
        model.set_input_shapes(given)
    assert model.to_proto() == before


FIXED = {
    "shared constant": """g (float[1,2,3] x) => (float[1,6] y)
        <int64[2] s = {1, 6}, float[6] w = {1, 2, 3, 4, 5, 6}>
        { a = Reshape(x, s)\n b = Reshape(w, s)\n y = Add(a, b) }""",
    "minus one elsewhere": """g (float[1,2,3] x) => (float[1,6] y)
        { s = Constant<value = int64[2] {1, -1}>()\n y = Reshape(x, s) }""",
    "merged with rows": """g (float[2,4,3] x) => (float[2,12] y)
        <int64[2] s = {8, 3}, int64[2] t = {2, 12}>
        { a = Reshape(x, s)\n b = Softmax(a)\n y = Reshape(b, t) }""",
    "sequence first with heads": """g (float[1,5,6] x) => (float[1,5,6] y)
        <int64[3] heads = {5, 2, 3}, int64[2] rows = {5, 6}, int64[3] back = {5, 1, 6}> {
        t = Transpose<perm = [1, 0, 2]>(x)
        h = Reshape(t, heads)
        s = Softmax<axis = 0>(h)
        r = Reshape(s, rows)
        b = Reshape(r, back)
        y = Transpose<perm = [1, 0, 2]>(b) }""",
    "open length": """g (float[1,L,6] x) => (float[1,L,2,3] y)
        <int64[2] rows = {-1, 6}, int64[4] heads = {1, -1, 2, 3}>
        { a = Reshape(x, rows)\n y = Reshape(a, heads) }""",
    "class token": """g (float[1,4,2] x) => (float[1,5,2] y) <float[1,1,2] token = {7, 8}>
        { y = Concat<axis = 1>(token, x) }""",
    "expanded constant": """g (float[2,3] x) => (float[2,3] y)
        <float[3] w = {1, 2, 3}, int64[2] s = {2, 3}>
        { e = Expand(w, s)\n f = Expand(x, s)\n y = Mul(f, e) }""",
    "a mask for each window": """g (float[1,4] x) => (float[1,4] y)
        <int64[2] s = {2, 2}, int64[2] t = {1, 4}, float[2,2] mask = {1, 2, 3, 4}>
        { a = Reshape(x, s)\n b = Add(a, mask)\n y = Reshape(b, t) }""",
    "a mask for each window of each sample": """g (float[2,4] x) => (float[2,4] y)
        <int64[2] s = {4, 2}, int64[2] t = {2, 4}, float[4,1] mask = {1, 2, 1, 2}>
        { a = Reshape(x, s)\n b = Add(a, mask)\n y = Reshape(b, t) }""",
    "coordinates that count the samples": """g (float[1,3] x) => (float[1,2] y)
        <int64[1,2,2] at = {0, 2, 0, 1}> { y = GatherND(x, at) }""",
    "indices into the flattened batch": """g (float[2,3] x) => (float[2,2,1] y)
        <int32[2,2] at = {2, 0, 5, 3}> { a = Flatten<axis = 2>(x)\n y = Gather(a, at) }""",
    "a loop's first state": """g (float[2,3] x) => (float[2,3] y)
        <int64 n = {2}, float[2,3] zeros = {0, 0, 0, 0, 0, 0}> {
        y = Loop(n, "", zeros) <body = b (int64 i, bool go, float[2,3] h) => (bool on, float[2,3] k)
            { on = Identity(go)\n k = Add(h, x) }> }""",
    "resize to sizes": """g (float[1,1,2,2] x) => (float[1,1,4,4] y) <int64[4] s = {1, 1, 4, 4}>
        { y = Resize(x, "", "", s) }""",
    "slice and flatten": """g (float[1,4,2] x) => (float[1,4] y)
        <int64[2] s = {0, 1}, int64[2] e = {1, 3}>
        { a = Slice(x, s, e)\n y = Flatten<axis = 0>(a) }""",
    "initial state": """g (float[1,4,1] x) => (float[1,1,1] y)
        <float[1,1,1] w = {0.5}, float[1,1,1] h = {0.25}> {
        t = Transpose<perm = [1, 0, 2]>(x)
        all, last = RNN<hidden_size = 1>(t, w, w, "", "", h)
        y = Transpose<perm = [1, 0, 2]>(last) }""",
    "subgraph": """g (float[1,2,3] x) => (float[1,6] y) <bool c = {1}, int64[2] s = {1, 6}>
        { y = If(c) <then_branch = t () => (float[1,6] a) { a = Reshape(x, s) },
                     else_branch = e () => (float[1,6] b) { b = Flatten(x) }> }""",
    "loop state": """g (float[1,6] x) => (float[1,6] y)
        <int64 n = {2}, int64[3] s = {1, 2, 3}, int64[2] t = {1, 6}>
        { y = Loop(n, "", x) <body = b (int64 i, bool c, float[1,6] v) => (bool d, float[1,6] w)
            { d = Identity(c)\n a = Reshape(v, s)\n m = Softmax(a)\n w = Reshape(m, t) }> }""",
    "function": """g (float[1,2,3] x) => (float[1,6] y) { y = my.F(x) }
        <domain: "my", opset_import: ["": 22]>
        F (v) => (w) { s = Constant<value = int64[2] {1, 6}>()\n w = Reshape(v, s) }""",
}


@pytest.mark.parametrize("batch", ["N", 6])
@pytest.mark.parametrize("name", FIXED)
def test_each_sample_gets_its_own_result(name, batch):
    fixed = parse(FIXED[name])
    model = fixed.copy().set_batch(batch, verify=True)
    onnx.checker.check_model(model.to_proto(), full_check=True)
    assert [shape[0] for shape in shapes(model)] == [batch, batch]
    x = sample_feeds(model, N=6)["x"]
    parts = np.split(x, 6 // fixed.graph.inputs[0].shape[0])
    expected = np.concatenate([run_onnxruntime(fixed, {"x": part})["y"] for part in parts])
    assert_close(run_onnxruntime(model, {"x": x}), {"y": expected})


def test_a_fixed_batch_needs_no_shape_arithmetic():
    assert op_types(parse(FIXED["resize to sizes"]).set_batch(4)) == "Resize"


def test_a_batch_that_is_dynamic_in_name_only_is_repaired():
    model = parse(FIXED["shared constant"].replace("float[1,", "float[N,")).set_batch("B")
    assert run_onnxruntime(model, sample_feeds(model, B=4))["y"].shape == (4, 6)


def test_inputs_without_a_batch_are_left_alone():
    model = parse(
        """g (float[1,1] x, float[1,3] w, float[3] bias, float[1] heat, int64[1] label)
            => (float[1,3] y, int64[1] z)
            { a = MatMul(x, w)\n b = Add(a, bias)\n y = Div(b, heat)\n z = Neg(label) }"""
    )
    assert shapes(model.set_batch("N")) == [("N", 1), (1, 3), (3,), (1,), ("N",), ("N", 3), ("N",)]


@pytest.mark.parametrize(
    ("size", "call"),
    [
        (1, "Squeeze(x, zero)"),
        (1, "Squeeze(x)"),
        (1, "Gather(x, zero)"),
        (2, "Add(x, rows)"),
        (2, "GatherND(x, swap)"),
    ],
)
def test_the_node_that_fixes_the_batch_is_named(size, call):
    model = parse(
        f"""g (float[{size},3] x) => (y)
            <int64[1] zero = {{0}}, float[2,1] rows = {{1, 2}}, int64[2,1] swap = {{1, 0}}>
            {{ [culprit] y = {call} }}"""
    )
    before = model.copy()
    with pytest.raises(gk.GraphError, match=r"'culprit'.*fixes the batch size"):
        model.set_batch("N")
    assert not gk.diff(before, model)


@pytest.mark.parametrize("call", ["Softmax<axis = 0>(x)", "Softmax<axis = -2>(x)", "ReduceSum(x)"])
def test_samples_that_start_to_mix_are_warned_of(call):
    model = parse(f"g (float[1,3] x) => (y) {{ [culprit] y = {call} }}")
    with pytest.warns(UserWarning, match=r"'culprit'.*along the batch axis") as caught:
        model.set_batch("N")
    assert caught[0].filename == __file__


@pytest.mark.parametrize("batch", [0, -1, 2.5, None, "", "L"])
def test_bad_batches(batch):
    with pytest.raises(gk.GraphError, match=r"A batch is|already names"):
        parse(TWO_INPUTS).set_batch(batch)
