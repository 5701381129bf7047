import numpy as np
import onnx
import pytest

import graphkit as gk
from graphkit.passes.conversions.resizing.lengths import repairs
from tests.passes.oracle import op_types, parse, run, sample_feeds

pytestmark = pytest.mark.filterwarnings("error")


def patches(g, x, h, w):
    """Attention among the pixels that have the same place in their patches."""
    cut = x.reshape([h, 2, w // 2, 2]).transpose([0, 2, 1, 3]).reshape([1, 2, h * w // 4, 4])
    mixed = cut.transpose([0, 3, 2, 1]).reshape([4, h * w // 4, 2]).softmax(1)
    back = mixed.reshape([1, 4, h * w // 4, 2]).transpose([0, 3, 2, 1]).reshape([h, w // 2, 2, 2])
    return back.transpose([0, 2, 1, 3]).reshape([1, 2, h, w]) + x


def tokens(g, x, h, w):
    joined = g.op.Concat(np.ones((1, 2, 3), np.float32), x.reshape([1, 2, h * w]), axis=2)
    return g.op.Slice(joined.softmax(2), [3], [h * w + 3], [2]).reshape([1, 2, h, w])


def pyramid(g, x, h, w):
    small = g.op.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    return g.op.Resize(small, None, None, [1, 2, h, w]) + x


def scales(g, x, h, w):
    small = g.op.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    joined = g.op.Concat(x.reshape([1, 2, h * w]), small.reshape([1, 2, h * w // 4]), axis=2)
    _, last = g.op.Split(joined.softmax(2), [h * w, h * w // 4], axis=2)
    return last.reshape([1, 2, h // 2, w // 2])


def classifier(g, x, h, w):
    return g.op.AveragePool(x, kernel_shape=[h, w]).reshape([1, 2]) @ np.eye(2, dtype=np.float32)


def wide_window(g, x, h, w):
    pooled = g.op.AveragePool(x, kernel_shape=[99, 99], strides=[99, 99], ceil_mode=1)
    return pooled.reshape([1, 2]) @ np.eye(2, dtype=np.float32)


def running_total(g, x, h, w):
    start = np.zeros((1, 2, h, w), np.float32)
    return g.loop(lambda i, on, total: (on, total.tanh() + x), [start], 2)


def branches(g, x, h, w):
    flag = g.initializer("flag", np.array(True), overridable=True)
    return g.if_(flag, lambda: x.reshape([1, 2, h * w]), lambda: np.ones((1, 2, h * w), "f"))


def traced(program, h, w):
    g = gk.Graph("traced", opset=18)
    g.output(program(g, g.input("x", f"float[1,2,{h},{w}]"), h, w), "y")
    return gk.Model(g)


@pytest.mark.parametrize("shape", [["N", 2, "H", "W"], [1, 2, 12, 6], [None, 2, None, None]])
@pytest.mark.parametrize(
    "program", [patches, tokens, pyramid, scales, classifier, wide_window, running_total, branches]
)
def test_a_resized_model_is_the_one_traced_at_that_size(program, shape):
    model = traced(program, 8, 8).resize_inputs({"x": shape}, verify=True)
    onnx.checker.check_model(model.to_proto(), full_check=True)
    assert list(model.graph.inputs[0].shape) == shape
    assert "_length" not in model.to_text()
    wanted = traced(program, 12, 6)
    x = sample_feeds(wanted)["x"]
    np.testing.assert_allclose(run(model, {"x": x})["y"], run(wanted, {"x": x})["y"], 1e-5, 1e-5)


def test_fixed_sizes_need_no_shape_arithmetic():
    model = traced(patches, 8, 8).resize_inputs({"x": [2, 2, 12, 6]})
    assert op_types(model) == op_types(traced(patches, 8, 8))


def test_the_outputs_state_their_new_sizes():
    model = traced(patches, 8, 8).resize_inputs({"x": ["N", 2, "H", "W"]})
    assert model.graph.outputs[0].shape == ("N", 2, "H", "W")


def test_a_size_that_does_not_divide_into_patches_fails():
    with pytest.raises(gk.GraphError, match=r"Reshape.*fixes the size"):
        traced(patches, 8, 8).resize_inputs({"x": [1, 2, 8, 7]})
    session = traced(patches, 8, 8).resize_inputs({"x": [1, 2, "H", "W"]}).into_session()
    with pytest.raises(gk.RunError):
        session.run({"x": np.ones((1, 2, 8, 7), np.float32)})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("Add(x, table)", "'table'.*has the old size"),
        ("MatMul(table, x)", "'table'.*has the old size"),
        ("Add(x, other)", "'other'.*resize it too"),
        ("Reshape(x, across)", "cuts across"),
        ("Conv(x, table)", "axis 1 of.*has to keep its size"),
    ],
)
def test_the_node_that_fixes_the_length_is_named(call, message):
    shape = "1,1,4" if "MatMul" in call else "1,4,1"
    model = parse(
        f"""g (float[1,4,3] x, float[1,4,3] other) => (y)
            <float[{shape}] table = {{3, 1, 4, 1}}, int64[2] across = {{3, 4}}>
            {{ [culprit] y = {call} }}"""
    )
    before = model.to_proto()
    with pytest.raises(gk.GraphError, match=f"'culprit'.*{message}"):
        model.resize_inputs({"x": ["N", "L", 3]})
    assert model.to_proto() == before


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("Gather<axis = 1>(x, last)", "fixed positions"),
        ("Reshape(x, halves)", "rather than halves"),
        ("my.Op(x)", "not known to work at another size"),
    ],
)
def test_what_may_have_meant_the_old_length_is_warned_of(call, message):
    model = parse(
        f"""g (float[1,8] x) => (y) <int64 last = {{7}}, int64[3] halves = {{1, 2, 4}}>
            {{ [culprit] y = {call} }}"""
    )
    with pytest.warns(UserWarning, match=f"'culprit'.*{message}"):
        model.resize_inputs({"x": [1, "L"]})


def test_a_first_axis_may_be_a_length():
    text = "g (float[4,1,3] x) => (float[4,1,3] y) { y = Softmax<axis = 0>(x) }"
    model = parse(text).resize_inputs({"x": ["L", 1, 3]}, verify=True)
    assert model.graph.outputs[0].shape == ("L", 1, 3)
    with pytest.warns(UserWarning, match="as a length, not a batch"):
        parse(text.replace("4,1", "4,2")).resize_inputs({"x": ["L", 2, 3]})


def test_the_given_shapes_say_which_inputs_have_the_batch():
    model = parse(
        """g (float[1,3] x, float[1,3] shared, float[2,1,3] state) => (y)
            { a = Add(x, shared)\n y = Add(a, state) }"""
    )
    model.resize_inputs({"x": ["N", 3], "shared": [1, 3], "state": [2, "N", 3]}, verify=True)
    shapes = [value.shape for value in (*model.graph.inputs, *model.graph.outputs)]
    assert shapes == [("N", 3), (1, 3), (2, "N", 3), (2, "N", 3)]


def test_a_loop_takes_an_open_length():
    text = "g (float[1,4] x) => (float[1,4] y) { m = ReduceMax(x)\n y = Sub(x, m) }"
    model = parse(text).resize_inputs({"x": ["N", "L"]}, loop=True, verify=True)
    x = sample_feeds(model, L=7)["x"]
    np.testing.assert_array_equal(run(model, {"x": x})["y"], x - x.max(1, keepdims=True))


@pytest.mark.parametrize("size", [(1, 2, 8, 8), (3, 2, 12, 6)])
def test_verify_takes_feeds_of_either_size(size):
    feeds = {"x": np.ones(size, np.float32)}
    model = traced(patches, 8, 8).resize_inputs({"x": ["N", 2, 12, 6]}, verify=feeds)
    assert model.graph.outputs[0].shape == ("N", 2, 12, 6)


def test_verify_undoes_a_wrong_repair(monkeypatch):
    def wrong(walk, node):
        walk.patch(node).become("GlobalMaxPool", node.inputs[0])

    monkeypatch.setitem(repairs.REPAIRS, "AveragePool", wrong)
    model = traced(classifier, 8, 8)
    with pytest.raises(gk.GraphError, match="undone"):
        model.resize_inputs({"x": [1, 2, 12, 6]}, verify=True)
    assert not gk.diff(model, traced(classifier, 8, 8))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"xx": [1]}, "Did you mean 'x'"),
        ({"x": [1, 2]}, "number of axes"),
        ({"x": [0, 2, 8, 8]}, "cannot be 0"),
        ([1, 2], "map input names"),
    ],
)
def test_bad_shapes(shapes, message):
    with pytest.raises(gk.GraphError, match=message):
        traced(patches, 8, 8).resize_inputs(shapes)


def test_a_mask_that_is_gathered_from_the_flattened_batch():
    text = """g (float[2,3] x) => (float[2,1,3] y)
        <int64[1] all = {-1}, int64[2,1,3] at = {0, 1, 2, 3, 4, 5}>
        { flat = Reshape(x, all)\n y = Gather(flat, at) }"""
    model = parse(text).resize_inputs({"x": ["N", "S"]})
    x = sample_feeds(model, N=3, S=5)["x"]
    np.testing.assert_array_equal(run(model, {"x": x})["y"], x[:, None])


def test_indices_that_step_by_the_old_length_get_a_warning():
    text = """g (float[1,4,2] x) => (float[1,2] y) <int64[2] rows = {4, 2}, int64[1] axis = {2}> {
        score = ReduceSum<keepdims = 0>(x, axis)
        at = ArgMax<axis = 1, keepdims = 0>(score)
        flat = Reshape(x, rows)
        [pick] y = Gather(flat, at) }"""
    parse(text).resize_inputs({"x": [1, "S", 2]})
    with pytest.warns(UserWarning, match="'pick'.*finds positions by an old size"):
        parse(text).resize_inputs({"x": ["N", "S", 2]})
