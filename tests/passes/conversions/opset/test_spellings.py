import numpy as np
import onnx
import pytest

import graphkit as gk
from tests.passes.conversions.opset.oracle import assert_equal_outputs, checked_session
from tests.passes.oracle import op_types, parse, sample_feeds
from tests.support import node_cases

SIZES = [{"N": 2, "S": 3}, {"N": 1, "S": 1}, {"N": 0, "S": 3}, {"N": 2, "S": 0}, {"N": 0, "S": 0}]
SWAP = "s = Shape(x)\n t = Gather(s, order)\n y = Reshape<allowzero = 1>(x, t)"
# Each is converted to every opset listed after its own, and run at all of SIZES.
JOURNEYS = {
    "reshape that moves open sizes": (
        f"g (float[N,S] x) => (float[S,N] y) <int64[2] order = {{1, 0}}> {{ {SWAP} }}", 18, 13, 8),
    "reshape to a shape of unknown length": (
        """g (float[N,S] x) => (int64[?] y) <bool[3] keep = {1, 1, 0}, int64[1] flat = {-1}> {
            turned = Transpose(x)
            s = Shape(turned)
            three = Concat<axis = 0>(s, flat)
            t = Compress(three, keep)
            r = Reshape<allowzero = 1>(x, t)
            y = Shape(r) }""", 14, 13),
    "softmax over open trailing axes": (
        "g (float[N,2,S] x) => (float[N,2,S] y) { y = Softmax(x) }", 11, 13, 17),
    "softmax straight past 14": (
        "g (float[N,2,S] x) => (float[N,2,S] y) { y = Softmax(x) }", 11, 17, 11),
    "softmax over fixed trailing axes": (
        "g (float[N,S,2,2] x) => (float[N,S,2,2] y) { y = Softmax<axis = 2>(x) }", 11, 13),
    "triangle with a computed diagonal": (
        "g (float[N,S] x, int64 k) => (float[N,S] y) { y = Trilu<upper = 0>(x, k) }", 14, 13, 9),
    "integer clip and relu": (
        """g (int32[N,S] x, int8[S] b) => (int32[N,S] y, int8[S] z) <int32 top = {2}> {
            r = Relu(x)
            y = Clip(r, "", top)
            z = Relu(b) }""", 14, 13, 11, 9),
    "extremes of bools": (
        "g (bool[N,2] x) => (bool[N,1] y) <int64[1] a = {1}> { y = ReduceMax(x, a) }", 20, 18, 11),
    "identity of a sequence": (
        """g (float[N] x) => (float[?] y, seq(float[?]) kept, seq(float[?]) same) {
            kept = SequenceConstruct(x, x)
            inner = Identity(kept)
            same = Identity(kept)
            y = ConcatFromSequence<axis = 0>(inner) }""", 16, 13),
    "split into computed sizes": (
        """g (float[N,S] x) => (float[N,?] a, float[N,?] b) {
            twice = Concat<axis = 1>(x, x)
            a, b = Split<axis = 1, num_outputs = 2>(twice) }""", 18, 11, 9),
    "dropout with its mask": (
        "g (float[N,S] x) => (float[N,S] y, bool[N,S] m) { y, m = Dropout(x) }", 13, 11),
}  # fmt: skip


@pytest.mark.parametrize("name", JOURNEYS)
def test_results_are_kept_for_empty_inputs_too(name):
    text, start, *stops = JOURNEYS[name]
    model = parse(text, start)
    original = checked_session(model)
    for version in stops:
        converted = checked_session(model.convert_opset(version))
        for sizes in SIZES:
            feeds = sample_feeds(model, **sizes)
            assert_equal_outputs(converted.run(None, feeds), original.run(None, feeds))


@pytest.mark.parametrize(
    ("shape", "order", "left"),
    [("N,S,4", "0, 1, 2", "Shape Gather Reshape"), ("N,3,4", "1, 0, 2", "Reshape")],
)
def test_a_reshape_stays_one_node_where_the_shapes_allow(shape, order, left):
    text = f"g (float[{shape}] x) => (float[?,?,?] y) <int64[3] order = {{{order}}}> {{ {SWAP} }}"
    assert op_types(parse(text).convert_opset(13)) == left


@pytest.mark.parametrize("sizes", SIZES)
def test_einsum_of_empty_inputs(sizes):
    model = parse(
        """g (float[N,S,2] a, float[2,S,3] b) => (float[3,N] y)
            { y = Einsum<equation = "nsi,isj->jn">(a, b) }"""
    )
    feeds = sample_feeds(model, **sizes)
    actual = checked_session(model.convert_opset(11)).run(None, feeds)
    assert_equal_outputs(actual, [np.einsum("nsi,isj->jn", *feeds.values())])


@pytest.mark.parametrize("sizes", SIZES)
def test_group_norm_of_empty_inputs(sizes):
    model = parse(
        """g (float[N,4,S,2] x, float[4] w) => (float[N,4,S,2] y)
            { y = GroupNormalization<num_groups = 2>(x, w, w) }"""
    )
    feeds = sample_feeds(model, **sizes)
    expected = model.into_session(providers=["numpy"]).run(feeds)["y"]
    assert_equal_outputs(checked_session(model.convert_opset(13)).run(None, feeds), [expected])


def test_branches_of_different_shapes_stop_at_11():
    model = parse(
        """g (float[2] x, bool c) => (float[?] y) { y = If(c) <
            then_branch = t () => (float[2] a) { a = Neg(x) },
            else_branch = e () => (float[4] b) { b = Concat<axis = 0>(x, x) }> }"""
    )
    with pytest.raises(gk.GraphError, match=r"float\[2\] and float\[4\]"):
        model.convert_opset(10)


def test_negative_axes_of_a_scan_count_from_the_front():
    model = parse(
        """g (float[2] first, float[2,3] x) => (float[2] total, float[2,3] y) {
            total, y = Scan<num_scan_inputs = 1, scan_input_axes = [-1], scan_output_axes = [-1],
                body = b (float[2] sum, float[2] item) => (float[2] next, float[2] out)
                { next = Add(sum, item)\n out = Neg(next) }>(first, x) }"""
    )
    (scan,) = model.convert_opset(9).graph.find("Scan")
    assert [*scan.attrs["scan_input_axes"], *scan.attrs["scan_output_axes"]] == [1, 1]


def test_a_pad_value_that_an_attribute_would_round_is_refused():
    model = parse(
        """g (int32[2] x) => (int32[4] y) <int64[2] pads = {1, 1}, int32 fill = {16777217}>
            { y = Pad(x, pads, fill) }"""
    )
    with pytest.raises(gk.GraphError, match="float32 cannot hold"):
        model.convert_opset(10)


def batch_norm(statistics):
    return parse(
        f"""g (float[1,2,2,2] x, float[{statistics}] p) => (float[1,2,2,2] y)
            {{ v = Abs(p)\n y = BatchNormalization<spatial = 0>(x, p, p, p, v) }}""",
        8,
    )


def test_spatial_0_with_a_statistic_for_each_channel():
    model = batch_norm("2")
    feeds = sample_feeds(model)
    x, p = feeds["x"], feeds["p"][:, None, None]
    actual = checked_session(model.convert_opset(13)).run(None, feeds)
    assert_equal_outputs(actual, [(x - p) / np.sqrt(abs(p) + 1e-5) * p + p])


def test_spatial_0_with_statistics_of_another_shape_is_refused():
    with pytest.raises(gk.GraphError, match="sample's shape"):
        batch_norm("2,2").convert_opset(13)


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("attention_4d_causal", 11), ("attention_4d_with_past_and_present", 13),
        ("averagepool_2d_ceil", 9), ("averagepool_2d_ceil_last_window_starts_on_pad", 19),
        ("bitshift_right_int16", 11), ("depthtospace_crd_mode_example", 10),
        ("dequantizelinear_int16", 13), ("einsum_batch_matmul", 11), ("gru_batchwise", 13),
        ("layer_normalization_3d_axis1_epsilon", 11), ("lstm_batchwise", 13), ("max_uint64", 11),
        ("linear_attention_state_trajectory_linear_length_3", 13), ("mvn", 21),
        ("quantizelinear_axis", 10), ("sce_mean", 11),
    ],
)  # fmt: skip
def test_onnx_node_cases(name, version):
    cases = [case for case in node_cases() if case.name == f"test_{name}"]
    if not cases:
        pytest.skip(f"onnx {onnx.__version__} has no such case")
    model, (inputs, expected) = gk.load(cases[0].model), cases[0].data_sets[0]
    feeds = dict(
        zip([value.name for value in model.graph.inputs], map(np.asarray, inputs), strict=True)
    )
    actual = checked_session(model.convert_opset(version)).run(None, feeds)
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(
            got, wanted, cases[0].rtol, max(cases[0].atol, 1e-6), strict=True
        )
