import numpy as np
import onnx
import pytest

import graphkit as gk
from tests.ops.microsoft.oracle import assert_like_onnxruntime, normal
from tests.support import assert_close, run_onnxruntime

FEEDS = {"x": normal(2, 3, 4, 5) + 0.5}
CONSTANTS = {
    "g": normal(5), "b": normal(5, seed=1), "g2": normal(4, 5), "b2": normal(4, 5, seed=1),
    "flat": normal(4, 5).ravel(), "starts": np.int64([1, -3]), "ends": np.int64([9, -1]),
    "axes": np.int64([2, 3]), "origin": np.int64([1, 0, 1, 0]),
}  # fmt: skip
EXPERIMENTS = [
    "y = Affine<alpha = 0.5, beta = 2.0>(x)",
    "y = Scale<scale = 0.5>(x)",
    "y = ParametricSoftplus<alpha = 0.5, beta = 2.0>(x)",
    "y = ScaledTanh<alpha = 0.5, beta = 2.0>(x)",
    "y = ThresholdedRelu(x)",
    "y = ThresholdedRelu<alpha = 0.2>(x)",
    "y = ImageScaler<scale = 0.5, bias = [1.0, 2.0, 3.0]>(x)",
    "y = Crop<border = [1, 0, 2, 1]>(x)",
    "y = Crop<border = [0, 1, 0, 0]>(x)",
    "y = Crop<border = [1, 2, 0, 0], scale = [2, 3]>(x)",
    "y = DynamicSlice(x, starts, ends)",
    "y = DynamicSlice(x, starts, ends, axes)",
    *[
        f"y = MeanVarianceNormalization<across_channels = {a}, normalize_variance = {n}>(x)"
        for a in (0, 1)
        for n in (0, 1)
    ],
]
NORMALIZATIONS = [
    "y = LayerNormalization(x, g)",
    "y, mean, inverse = LayerNormalization<epsilon = 0.1>(x, g, b)",
    "y, mean, inverse = LayerNormalization<axis = 2>(x, g2, b2)",
    "y = SimplifiedLayerNormalization<stash_type = 1>(x, g)",
    "y, inverse = SimplifiedLayerNormalization<axis = 2, epsilon = 0.1>(x, g2)",
]
CASES = [(text, 7) for text in EXPERIMENTS] + [(text, 12) for text in NORMALIZATIONS]


def parsed(text, opset, functions=""):
    names = text.splitlines()[-1].partition("=")[0].split(",")
    proto = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": {opset}, "my": 1]>
        g (float[N,3,4,5] x) => ({", ".join(f"float[?,?,?,?] {name}" for name in names)})
        {{ {text} }} {functions}""")
    read = {name for node in proto.graph.node for name in node.input}
    proto.graph.initializer.extend(
        onnx.numpy_helper.from_array(CONSTANTS[name], name) for name in read & CONSTANTS.keys()
    )
    return gk.load(proto)


def assert_converts(model, target):
    expected = run_onnxruntime(model, FEEDS)
    model.convert_opset(target)
    assert all(node.function or node.schema.is_standard for node in model.graph.all_nodes())
    onnx.checker.check_model(model.to_proto(), full_check=True)
    assert_close(run_onnxruntime(model, FEEDS), expected)


@pytest.mark.parametrize(("text", "opset"), CASES)
def test_like_onnxruntime(text, opset):
    assert_like_onnxruntime(parsed(text, opset), FEEDS)


@pytest.mark.parametrize("target", [8, 23])
@pytest.mark.parametrize(("text", "opset"), CASES)
def test_convert_opset_spells_them_out(text, opset, target):
    assert_converts(parsed(text, opset), target)


def test_a_normalization_stays_one_node_where_the_opset_has_one():
    text = "a = LayerNormalization(x, g, b)\ny = SimplifiedLayerNormalization(a, g)"
    nodes = parsed(text, 11).convert_opset(23).graph.nodes
    assert [node.op_type for node in nodes] == ["LayerNormalization", "RMSNormalization"]


def test_a_flat_scale_covers_every_normalized_axis():
    flat, full = (parsed(f"y = LayerNormalization<axis = 2>(x, {g})", 12) for g in ("flat", "g2"))
    assert_close(flat.into_session(providers=["numpy"]).run(FEEDS), run_onnxruntime(full, FEEDS))


def test_computed_bounds_need_opset_10():
    model = parsed("s = Shape(x)\ny = DynamicSlice(x, origin, s)", 7)
    with pytest.raises(gk.GraphError, match=r"DynamicSlice.*opset 10"):
        model.convert_opset(9)
    assert_converts(model, 10)


def test_in_a_function():
    function = """<domain: "my", opset_import: ["": 9]>
        F <k> (v) => (r) { r = Affine<alpha: float = %s, beta = 1.0>(v) }"""
    assert_converts(parsed("y = my.F<k = 2.0>(x)", 9, function % "2.0"), 13)
    assert_converts(parsed("y = my.F<k = 2.0>(x)", 9, function % "@k"), 13)
    model = parsed("a = my.F<k = 3.0>(x)\ny = my.F<k = 2.0>(a)", 9, function % "@k")
    with pytest.raises(gk.GraphError, match=r"Affine.*inline_functions"):
        model.convert_opset(13)
    assert_like_onnxruntime(model, FEEDS)


def test_a_new_node_means_onnxs_own_operator():
    g = gk.Graph(opset=13)
    x = g.input("x", "float[2,5]")
    with pytest.raises(gk.GraphError, match="LayerNormalization needs opset 17"):
        g.op.LayerNormalization(x, CONSTANTS["g"])
    x.layer_norm(CONSTANTS["g"])
    assert all(node.schema.is_standard for node in g.nodes)


def test_a_plugin_with_such_a_name_is_left_alone():
    model = parsed("y = Crop<offsets = [1, 1]>(x)", 11).optimize().convert_opset(13)
    assert [node.op_type for node in gk.load(model.to_proto()).graph.nodes] == ["Crop"]
    for attempt in (model.into_session, model.to_standard):
        with pytest.raises(gk.GraphError, match=r"Crop.*offsets"):
            attempt()
