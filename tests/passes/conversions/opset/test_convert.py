import numpy as np
import onnx
import pytest

import graphkit as gk
from tests.passes.oracle import op_types, parse, sample_feeds
from tests.support import assert_close, cases, run_onnxruntime


def resize(op, mode, scales):
    return f"""g (float[1,1,5,6] x) => (float[1,1,?,?] y) <float[4] s = {{1, 1, {scales}}}>
        {{ y = {op}<mode = "{mode}">(x, s) }}"""


ROIS = "<float[1,4] r = {0.5, 1, 3, 4}, int64[1] b = {0}>"
# Each is converted to every opset listed after its own, one after the other.
JOURNEYS = {
    "softmax over trailing axes": (
        "g (float[N,3,4] x) => (float[N,3,4] y) { y = Softmax(x) }", 11, 13, 9),
    "softmax over one inner axis": (
        "g (float[N,3,4] x) => (float[N,3,4] y) { y = LogSoftmax<axis = 1>(x) }", 13, 10, 21),
    "attributes that became inputs": (
        """g (float[N,6] x) => (float[?,?] y, int64[?,?] i) {
            c = Clip<min = -1.0, max = 2.0>(x)
            p = Pad<pads = [0, 1, 0, 1], value = 0.5>(c)
            s = Slice<starts = [1], ends = [7], axes = [1]>(p)
            a, b = Split<axis = 1>(s)
            u = Unsqueeze<axes = [1]>(a)
            m = ReduceMean<axes = [1]>(u)
            r = ReduceSum<axes = [1], keepdims = 0>(m)
            d = Dropout<ratio = 0.3>(r)
            y, i = TopK<k = 2>(d) }""", 7, 22, 7),
    "upsample": (resize("Upsample", "nearest", "1.7, 2"), 9, 19, 9),
    "linear resize": (resize("Resize", "linear", "1.7, 0.5"), 10, 13, 10),
    "resize that grows and shrinks": (resize("Resize", "nearest", "1.7, 0.7"), 10, 18, 10),
    "resize of some axes": (
        """g (float[N,1,5,6] x) => (float[N,1,?,?] y) <int64[2] s = {4, 9}>
            { y = Resize<axes = [3, 2], mode = "linear">(x, "", "", s) }""", 18, 11),
    "roi align": (
        f"g (float[1,2,6,6] x) => (float[1,2,1,1] y) {ROIS} {{ y = RoiAlign(x, r, b) }}",
        10, 16, 10),
    "grid sample": (
        """g (float[1,2,4,4] x, float[1,3,3,2] at) => (float[1,2,3,3] y)
            { y = GridSample<mode = "bicubic">(x, at) }""", 16, 20, 16),
    "dft": ("g (float[1,4,5,1] x) => (float[1,4,5,2] y) { y = DFT(x) }", 17, 20, 17),
    "layer norm and gelu": (
        """g (float[N,3,4] x, float[3,4] w) => (float[N,3,4] y) {
            n = LayerNormalization<axis = 1>(x, w, w)
            y = Gelu(n) }""", 20, 11, 20),
    "uneven split of an open axis": (
        "g (float[N] x) => (float[?] a, float[?] b) { a, b = Split<num_outputs = 2>(x) }", 18, 13),
    "extremes of integers": (
        """g (int64[N,4] a, int64[4] b) => (int64[N,4] y, int64[N,4] z) <int64 c = {2}>
            { y = Max(a, b, c)\n z = Min(c, a) }""", 13, 11),
    "part of a shape": (
        "g (float[N,2,5] x) => (int64[2] y) { y = Shape<start = 1>(x) }", 15, 9),
    "scatter": (
        """g (float[2,3] x, float[2,1] u) => (float[2,3] y) <int64[2,1] i = {2, 0}>
            { y = Scatter<axis = 1>(x, i, u) }""", 9, 18, 9),
    "one-hot with negative indices": (
        """g (int64[6] i) => (float[6,4] y) <int64 depth = {4}, float[2] v = {0, 1}>
            { y = OneHot(i, depth, v) }""", 11, 9),
    "batch norm with statistics for each position": (
        """g (float[N,2,2] x) => (float[N,2,2] y) <float[2,2] p = {1, 2, 3, 4}>
            { y = BatchNormalization<spatial = 0>(x, p, p, p, p) }""", 7, 15),
    "batch norm": (
        """g (float[N,2,2] x) => (float[N,2,2] y) <float[2] p = {1, 2}>
            { y = BatchNormalization(x, p, p, p, p) }""", 7, 15, 7),
    "tensorflow's nearest neighbours": (
        """g (float[1,1,5,6] x) => (float[1,1,8,4] y)
            <float[0] roi = {}, float[4] s = {1, 1, 1.7, 0.7}>
            { y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn",
                         nearest_mode = "floor">(x, roi, s) }""", 11, 19),
    "clip to a computed limit": (
        """g (float[6] x, float high) => (float[6] y) <float low = {-1}>
            { y = Clip(x, low, high) }""", 13, 10),
    "subgraph": (
        """g (float[2,3,4] x, bool c) => (float[2,3,4] y) { y = If(c) <
            then_branch = t () => (float[2,3,4] a) { a = Softmax(x) },
            else_branch = e () => (float[2,3,4] b) { b = Hardmax(x) }> }""", 11, 18, 11),
    "function with attribute references": (
        """g (float[2,3,4] x) => (float[?,?,?] y) {
            a = my.F<axes = [1], axis = 1>(x)
            y = my.F<axes = [2], axis = 2>(a) }
        <domain: "my", opset_import: ["": 10]>
        F <axes, axis> (v) => (w) {
            c = Clip<min = -1.0>(v)
            s = Softmax<axis: int = @axis>(c)
            m = ReduceMax<axes: ints = @axes>(s)
            w = Mul(m, v) }""", 10, 18),
}  # fmt: skip


@pytest.mark.parametrize("name", JOURNEYS)
def test_meaning_and_interface_are_kept(name):
    text, start, *stops = JOURNEYS[name]
    model = parse(text, start)
    feeds = sample_feeds(model)
    expected = run_onnxruntime(model, feeds)
    outputs = [(value, value.name, value.type) for value in model.graph.outputs]
    nodes = list(model.graph.nodes)
    for version in stops:
        assert model.convert_opset(version).opset == version
        onnx.checker.check_model(model.to_proto(), full_check=True)
        assert_close(run_onnxruntime(model, feeds), expected)
        assert [(value, value.name, value.type) for value in model.graph.outputs] == outputs
        assert all(node in model.graph.nodes for node in nodes)


@pytest.mark.parametrize("name", cases())
def test_cases_hold_at_a_new_opset(name):
    path, runs = cases()[name]
    model = gk.load(path).convert_opset(23)
    for feeds, expected in runs:
        assert_close(model.into_session(providers=["numpy"]).run(feeds), expected)


def test_group_norm_scales_become_per_channel():
    model = parse(
        """g (float[2,4,3] x, float[2] bias) => (float[2,4,3] y) <float[2] scale = {2, 3}>
            { y = GroupNormalization<num_groups = 2>(x, scale, bias) }""",
        18,
    )
    feeds = sample_feeds(model)
    groups = feeds["x"].reshape(2, 2, 6)
    normal = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    expected = (normal * np.float32([[2], [3]]) + feeds["bias"][:, None]).reshape(2, 4, 3)
    for version in (21, 18):
        assert_close(run_onnxruntime(model.convert_opset(version), feeds), {"y": expected})


def test_the_oldest_opsets():
    model = parse(
        """g (float[2,9] x, float[3] b) => (float[2,6,3] y) {
            r = Reshape<shape = [2, 3, 3], consumed_inputs = [0]>(x)
            a = Add<broadcast = 1, axis = 1>(r, b)
            c = Cast<to = "FLOAT">(a)
            y = Concat(c, r) }""",
        1,
    )
    feeds = sample_feeds(model)
    cube = feeds["x"].reshape(2, 3, 3)
    expected = {"y": np.concatenate([cube + feeds["b"][:, None], cube], 1)}
    assert_close(run_onnxruntime(model.convert_opset(13), feeds), expected)


def test_metadata_and_unknown_domains_are_kept():
    model = parse("g (float[2,3] x) => (float[2,3] y) { a = my.Op(x)\n y = Softmax(a) }", 11)
    model.metadata["licence"] = model.graph.nodes[1].metadata["layer"] = "kept"
    model.convert_opset(21).check()
    assert op_types(model) == "Op Shape Flatten Softmax Reshape"
    assert gk.Opset("my", 1) in model.opsets
    assert model.graph.find("Reshape")[0].attrs["allowzero"] == 1
    assert model.metadata["licence"] == model.graph.find("Softmax")[0].metadata["layer"] == "kept"


def test_going_down_lowers_the_ir_version():
    model = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    assert model.convert_opset(11).ir_version <= 6


@pytest.mark.parametrize(
    ("call", "version", "reason"),
    [
        ("Det(s)", 10, "needs opset 11"),
        ("ReduceMean(s, n)", 17, "'axes' would have to be a constant"),
        ('ScatterND<reduction = "max">(n, n, n)', 17, "max"),
        ("Pad(n, n)", 10, "would have to be a constant"),
        ("MatMul(n, n)", 8, "cannot be int64"),
    ],
)
def test_the_obstacle_is_named_and_nothing_changes(call, version, reason):
    model = parse(
        f"g (float[2,2] x, int64[K] n) => (y) {{ s = Mish(x)\n [culprit] y = {call} }}", 21
    )
    before = model.copy()
    with pytest.raises(gk.GraphError, match=f"'culprit'.*{reason}"):
        model.convert_opset(version)
    assert not gk.diff(before, model)


@pytest.mark.parametrize("version", [6, 1000, "13", None])
def test_bad_versions(version):
    with pytest.raises(gk.GraphError, match="from 7 to"):
        parse("g (float[2] x) => (float[2] y) { y = Relu(x) }").convert_opset(version)


def test_a_function_from_the_future_is_refused():
    model = parse(
        """g (float[2] x) => (float[2] y) { y = my.F(x) }
        <domain: "my", opset_import: ["": 2147483648]> F (v) => (w) { w = Neg(v) }"""
    )
    with pytest.raises(gk.GraphError, match="Function 'F' is at opset 2147483648"):
        model.convert_opset(21)


def test_a_faulty_node_is_refused_with_its_fault():
    model = parse("g (float[2,3] x) => (y) { [culprit] y = Split<axis = 7, num_outputs = 1>(x) }")
    with pytest.raises(gk.GraphError, match=r"'culprit'.*faulty.*7"):
        model.convert_opset(13)
