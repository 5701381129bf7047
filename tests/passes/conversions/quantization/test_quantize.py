import contextlib
import tracemalloc

import numpy as np
import onnxruntime
import pytest

import graphkit as gk
from tests.passes.conversions.quantization.models import (
    LEAST_SNR,
    MODES,
    network,
    normal,
    on_numpy,
    on_onnxruntime,
    operators,
    perceptron,
    snr,
)

pytestmark = pytest.mark.filterwarnings("error")


def assert_near(model, mode, sets, feeds=None, **options):
    """A copy quantises, is near on both runtimes, and stays near when it is dequantised."""
    feeds = feeds or sets[0]
    expected, narrow = on_numpy(model, feeds), model.copy().quantize(mode, sets, **options)
    assert snr(on_onnxruntime(narrow, feeds), expected) > LEAST_SNR[mode]
    assert snr(on_numpy(narrow, feeds), expected) > LEAST_SNR[mode]
    wide = narrow.copy().dequantize()
    assert snr(on_onnxruntime(wide, feeds), expected) > LEAST_SNR[mode]
    assert not any("Linear" in name or "Integer" in name for name in operators(wide))
    for graph in (*narrow.all_graphs(), *wide.all_graphs()):
        assert all(value.is_used for value in graph.initializers)
    return narrow


@pytest.mark.parametrize("opset", [9, 13, 21])
@pytest.mark.parametrize(
    ("mode", "kernels", "share"),
    [
        ("dynamic", {"DynamicQuantizeMatMul": 2}, 0.29),
        ("static", {"QGemm": 2}, 0.31),
        ("int4", {"MatMulNBits": 2}, 0.2),
    ],
)
def test_products_shrink_and_run_on_integer_kernels(mode, kernels, share, opset, tmp_path):
    model, sets = perceptron(opset)
    narrow = assert_near(model, mode, sets[1:], sets[0])
    assert on_onnxruntime(narrow, sets[0], tmp_path)[1].items() >= kernels.items()
    assert narrow.summary().parameter_bytes < share * model.summary().parameter_bytes
    assert narrow.opset == max(opset, {"dynamic": 11, "static": 13, "int4": 21}[mode])


@pytest.mark.parametrize("method", ["search", "minmax", "percentile"])
@pytest.mark.parametrize("per_channel", [True, False])
def test_a_static_network_never_leaves_integers(method, per_channel, tmp_path):
    model, sets = network()
    narrow = assert_near(model, "static", sets[1:], sets[0], method=method, per_channel=per_channel)
    assert on_onnxruntime(narrow, sets[0], tmp_path)[1] == {
        "QuantizeLinear": 1, "QLinearConv": 5, "MaxPool": 1, "QLinearAdd": 1,
        "QLinearGlobalAveragePool": 1, "Flatten": 1, "QGemm": 1,
    }  # fmt: skip


def test_dynamic_convolutions():
    model, sets = network()
    assert operators(assert_near(model, "dynamic", sets))["ConvInteger"] == 5


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("trans_a", "trans_b"), [(0, 0), (0, 1), (1, 1)])
@pytest.mark.parametrize(
    ("alpha", "beta", "bias"),
    [(1.0, 1.0, (40,)), (-0.5, 2.0, (8, 1)), (1.0, 1.0, (1, 40)), (2.0, 1.0, None)],
)
def test_every_form_of_gemm(mode, trans_a, trans_b, alpha, beta, bias):
    g, shape = gk.Graph(), (50, 8) if trans_a else (8, 50)
    weights = normal(40, 50) if trans_b else normal(50, 40)
    settings = {"transA": trans_a, "transB": trans_b, "alpha": alpha, "beta": beta}
    x = g.input("x", f"float{list(shape)}")
    g.output(g.op.Gemm(x, weights, bias and normal(*bias, gain=5), **settings), "y")
    assert_near(gk.Model(g), mode, [{"x": normal(*shape)}])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", [(48,), (3, 48), (2, 3, 48)])
def test_a_weight_that_layers_share_is_stored_once(mode, shape):
    g = gk.Graph()
    x, w = g.input("x", f"float{list(shape)}"), g.constant(normal(48, 48, gain=0.15))
    g.output((x @ w + normal(48)) @ g.op.Identity(w) + x @ w, "y")
    narrow = assert_near(gk.Model(g), mode, [{"x": normal(*shape)}])
    assert [value.shape for value in narrow.graph.initializers].count((48, 48)) == 1


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("per_channel", [True, False])
def test_a_tied_embedding_is_stored_once(mode, per_channel):
    g = gk.Graph()
    table = g.initializer("table", normal(200, 32))
    g.output(table.gather(g.input("ids", "int64[B,S]")).tanh() @ table.T, "y")
    sets = [{"ids": np.array([[0, 199, -1], [5, -200, 7]])}]
    narrow = assert_near(gk.Model(g), mode, sets, per_channel=per_channel)
    assert narrow.summary().parameter_bytes < 0.35 * 200 * 32 * 4


def test_int4_takes_float16():
    model, sets = perceptron()
    narrow = model.copy().to_float16().quantize("int4", block_size=16)
    assert narrow.graph["w1_scales"].type == gk.parse_type("float16[4,96]")
    # At the "extended" level, ONNX Runtime's 4-bit kernel gives zeros for float16 scales.
    (result,) = onnxruntime.InferenceSession(narrow.to_proto().SerializeToString()).run([], sets[0])
    assert snr(result, on_numpy(model, sets[0])) > LEAST_SNR["int4"]


@pytest.mark.parametrize("mode", MODES)
def test_layers_in_subgraphs_and_functions(mode):
    body = gk.parse_function(
        '<domain: "local", opset_import: ["": 17]> Dense (x, w) => (y) {y = MatMul(x, w)}'
    )
    g = gk.Graph(opset=17)
    w = g.initializer("w", normal(32, 32, gain=0.18))
    x = body(g.input("x", "float[4,32]"), w)
    x = g.if_(g.input("c", "bool"), lambda: x @ w, lambda: x @ normal(32, 32, seed=1, gain=0.18))
    g.output(g.loop(lambda i, go, v: (go, v @ w + x), [x], 2), "y")
    sets = [{"x": normal(4, 32), "c": np.array(flag)} for flag in (True, False)]
    for feeds in sets:
        narrow = assert_near(gk.Model(g), mode, sets, feeds)
    assert not narrow.functions
    assert operators(narrow)["MatMulInteger"] == {"dynamic": 4, "static": 3, "int4": 0}[mode]


@pytest.mark.parametrize("mode", ["dynamic", "static"])
def test_pairs_of_products_fit_in_sixteen_bits(mode):
    g, feeds = gk.Graph(), {"x": np.ones((4, 64), np.float32)}
    g.output(g.input("x", "float[4,64]") @ g.initializer("w", np.ones((64, 32), np.float32)), "y")
    safe, full = (gk.Model(g).copy().quantize(mode, feeds, full_range=f) for f in (False, True))
    assert [m.graph["w_levels"].value.max() for m in (safe, full)] == [64, 127]
    np.testing.assert_allclose(on_onnxruntime(safe, feeds), 64, rtol=0.01)


def test_dead_channels_keep_their_bias():
    weights, bias = normal(8, 4, 1, 1), normal(8, gain=3)
    weights[0], weights[1] = 0, 1e-12
    g = gk.Graph()
    g.output(g.op.Conv(g.input("x", "float[1,4,6,6]"), weights, bias), "y")
    feeds = {"x": normal(1, 4, 6, 6)}
    result = on_onnxruntime(assert_near(gk.Model(g), "static", [feeds]), feeds)
    np.testing.assert_allclose(result[0, :2, 0, 0], bias[:2], atol=0.1)


@pytest.mark.parametrize("mode", ["dynamic", "int4"])
def test_the_search_lowers_the_error_and_calibration_lowers_it_more(mode):
    g, weights = gk.Graph(), normal(256, 64) * np.abs(normal(256, 64, seed=1))
    g.output(g.input("x", "float[N,256]") @ g.initializer("w", weights), "y")
    model, gains = gk.Model(g), np.where(np.arange(256) % 16, 1, 10).astype(np.float32)
    seen, unseen = ({"x": normal(64, 256, seed=seed) * gains} for seed in (1, 2))
    extreme, searched, calibrated = (
        snr(
            on_numpy(model.copy().quantize(mode, **o).dequantize(), unseen), on_numpy(model, unseen)
        )
        for o in ({"method": "minmax"}, {}, {"calibration": seen})
    )
    assert extreme < searched < calibrated


def test_each_method_ends_the_range_where_it_says():
    g = gk.Graph()
    g.output(g.input("x", "float[N,10]") @ normal(10, 4), "y")
    x = np.linspace(0, 100, 100_000, dtype=np.float32).reshape(-1, 10)

    def top(**options):
        # The second half has the larger numbers, so no range is known from the first.
        narrow = gk.Model(g).copy().quantize("static", iter(np.split(x, 2)), **options)
        return 255 * narrow.graph.find("QuantizeLinear")[0].inputs[1].value

    assert top(method="minmax") == pytest.approx(100)
    assert top(method="percentile", percentile=90) == pytest.approx(90, rel=0.01)
    assert top() == pytest.approx(100)
    x = np.abs(np.random.default_rng(0).standard_normal(x.shape, np.float32))
    assert 0.9 * x.max() < top() <= top(method="minmax")


def test_calibration_keeps_no_feeds():
    model, _ = perceptron()
    peaks = []
    for count in (5, 25):
        tracemalloc.start()
        model.copy().quantize("static", (normal(2048, 64, seed=seed) for seed in range(count)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    twenty_feeds = 20 * 2048 * 64 * 4
    assert peaks[1] - peaks[0] < twenty_feeds / 5


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("keep", ["second", "Gemm", "/second/*", lambda node: node.is_op("Gemm")])
def test_keep(mode, keep):
    model, sets = perceptron()
    narrow = assert_near(model, mode, sets, keep=keep)
    assert [value.name for value in narrow.graph.find("Gemm")[0].inputs[:2]][1] == "w2"
    assert "w1" not in narrow.graph
    assert not any(node.metadata for node in narrow.graph.nodes)


def test_onnxruntime_leaves_a_kept_convolution_in_floats(tmp_path):
    model, sets = network()
    narrow = assert_near(model, "static", sets, keep="depthwise").optimize()
    kernels = on_onnxruntime(narrow, sets[0], tmp_path)[1]
    assert (kernels["QLinearConv"], kernels["Conv"] + kernels["FusedConv"]) == (4, 1)
    assert "Sum" not in operators(narrow.dequantize())


def test_a_kept_norm_is_not_folded_and_a_kept_convolution_stays_kept():
    model, sets = network()
    assert operators(assert_near(model, "static", sets, keep="norm"))["BatchNormalization"] == 1
    (stem,) = assert_near(model, "static", sets, keep="stem").graph.find(name="stem")
    assert stem.inputs[1].value.dtype == np.float32


def test_verify_ranks_the_nodes_by_the_error_that_they_add(capsys):
    g = gk.Graph()
    x, spike = g.input("x", "float[N,32]"), np.float32([3000] + [0] * 31)
    weights = normal(32, 32, seed=1, gain=0.2)
    weights[0] = 0
    x = g.op.MatMul(x, normal(32, 32, gain=0.2), name="fine")
    x = g.op.MatMul(x + spike, weights, name="drowned")
    g.output(g.op.MatMul(x, normal(32, 32, seed=2), name="also_fine"), "y")
    model, reports = gk.Model(g), []
    before = model.to_text()
    with pytest.raises(gk.GraphError, match=r"undone.*min_snr=10(.|\n)*alone:\n.* dB  drowned\n"):
        model.quantize("dynamic", verify=True)
    assert model.to_text() == before

    model.copy().quantize("dynamic", verify=True, min_snr=-50, report=reports.append)
    model.copy().quantize("dynamic", keep="drowned", verify=True, report=reports.append)
    assert next(iter(reports[0].ranking)) == "drowned"
    assert reports[0].snr["y"] < 10 < 30 < reports[1].snr["y"]
    assert set(reports[1].ranking) == {"fine", "also_fine"}
    assert not capsys.readouterr().out
    assert model.quantize("dynamic", keep="drowned", verify=True) is model
    assert capsys.readouterr().out == f"{reports[1]}\n"


def test_verify_uses_the_given_feeds_or_else_the_calibration():
    (model, sets), reports = network(), []
    for verify, feeds in ((True, sets[0]), (sets[1], sets[1])):
        narrow = model.copy().quantize("static", sets[0], verify=verify, report=reports.append)
        measured = snr(on_numpy(narrow, feeds), on_numpy(model, feeds))
        assert reports[-1].snr["y"] == pytest.approx(measured, abs=0.2)
        assert len(reports[-1].ranking) == 6


def test_verify_counts_labels_that_change():
    g, reports = gk.Graph(), []
    g.output(g.op.ArgMax(g.input("x", "float[N,64]") @ normal(64, 8), axis=1), "y")
    model, feeds = gk.Model(g), {"x": normal(500, 64)}
    narrow = model.copy().quantize("int4", verify=feeds, min_snr=0, report=reports.append)
    changed = np.mean(on_numpy(narrow, feeds) != on_numpy(model, feeds))
    assert reports[0].snr["y"] == pytest.approx(-10 * np.log10(changed))


def test_progress():
    (model, sets), steps = perceptron(), []

    @contextlib.contextmanager
    def task(name):
        yield lambda done, total: steps.append((name, done, total))

    model.quantize("static", sets[:2], verify=True, report=None, progress=task)
    names = ("calibrating", "ranking the nodes", "quantising")
    assert steps == [(name, done, 2) for name in names for done in range(2)]


def test_a_layer_that_saw_only_zeros_is_dynamic():
    model, sets = perceptron()
    with pytest.warns(UserWarning, match="nothing but zeros, so they are dynamic: '/first/MatMul'"):
        model.quantize("static", {"x": np.zeros((1, 64), np.float32)})
    assert operators(model)["MatMulInteger"] == 1
    assert np.isfinite(on_onnxruntime(model, sets[0])).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.quantize("dynamic"), "Nothing was quantised"),
        (lambda m: m.to_float16(), r"Nothing was quantised: 0 of .* MatMul \(float16\)"),
        (
            lambda m: setattr(m.graph["w1"], "value", np.full((64, 96), np.inf, np.float32)),
            "Little",
        ),
    ],
)
def test_a_warning_says_what_was_left(change, message):
    model, _ = perceptron()
    change(model)
    with pytest.warns(UserWarning, match=message):
        model.quantize("dynamic")


@pytest.mark.parametrize(
    ("mode", "options", "message"),
    [
        ("int8", {}, "mode is one of 'dynamic', 'static', 'int4', not 'int8'"),
        ("static", {}, "needs calibration="),
        ("static", {"calibration": []}, "holds no feeds"),
        ("static", {"calibration": "feeds.npz"}, "is feeds, or an iterable"),
        ("static", {"calibration": [{"z": normal(1, 64)}]}, r"set 0 lacks \['x'\]"),
        ("static", {"calibration": [normal(1, 64), normal(1, 63)]}, "set 1 does not suit"),
        ("static", {"calibration": normal(1, 64) * np.nan}, "'x' infinite or NaN"),
        ("static", {"method": "percentile", "percentile": 0.99}, "over 50"),
        ("static", {"percentile": 99}, "goes with"),
        ("dynamic", {"method": "percentile"}, "needs mode"),
        ("dynamic", {"keep": "secnod"}, "'secnod'.*second"),
        ("dynamic", {"report": True}, "report is a function"),
        ("int4", {"block_size": 20}, "block_size is one of"),
    ],
)
def test_bad_arguments_change_nothing(mode, options, message):
    model, _ = perceptron(9)
    before = model.to_text()
    with pytest.raises(gk.GraphkitError, match=message):
        model.quantize(mode, **options)
    assert model.to_text() == before
