import numpy as np
import onnx
import pytest

import graphkit as gk
from tests.passes.oracle import op_types, parse, sample_feeds
from tests.support import assert_close, cases, run_onnxruntime

pytestmark = pytest.mark.filterwarnings("ignore:.* was converted")

HEAD = "g (float[2,4] x) => (float[2,4] y) <float[4] w = {1, 2, 3, 4}"
MODELS = {
    "constants and casts": f"""{HEAD}> {{
        s = Shape(x)
        ones = ConstantOfShape<value = float[1] {{1}}>(s)
        zeros = ConstantOfShape(s)
        two = Constant<value_float = 2.0>()
        n = Cast<to = 7>(ones)
        f = Cast<to = 1>(n)
        e = Exp(f)
        h = Cast<to = 10>(x)
        back = Cast<to = 1>(h)
        like = CastLike(n, x)
        y = Sum(ones, zeros, two, f, e, back, like, w) }}""",
    "constant read in both precisions": f"{HEAD}> {{ a = Mul(x, w)\n b = Log(w)\n y = Add(a, b) }}",
    "output that is read again": """g (float[4] x) => (float[4] a, float[4] b, float[4] c)
        { a = Relu(x)\n b = Neg(a)\n c = Softmax(a) }""",
    "resize": """g (float[1,1,2,2] x) => (float[1,1,4,4] y) <float[4] s = {1, 1, 2, 2}>
        { y = Resize(x, "", s) }""",
    "scatter that adds": f"""{HEAD}, int64[2,4] i = {{0, 0, 1, 3, 2, 2, 2, 0}}>
        {{ a = Mul(x, w)\n y = ScatterElements<axis = 1, reduction = "add">(x, i, a) }}""",
    "if": f"""{HEAD}, bool c = {{1}}> {{ y = If(c) <
        then_branch = t () => (float[2,4] a) {{ m = Mul(x, w)\n a = Softmax(m) }},
        else_branch = e () => (float[2,4] b) {{ b = Neg(x) }}> }}""",
    "loop": f"""{HEAD}, int64 n = {{2}}> {{ y = Loop(n, "", x) <
        body = b (int64 i, bool c, float[2,4] v) => (bool d, float[2,4] u)
            {{ d = Identity(c)\n s = Softmax(v)\n u = Add(s, w) }}> }}""",
    "sequence": f"""{HEAD}, int64 i = {{1}}> {{
        a = Mul(x, w)
        empty = SequenceEmpty()
        one = SequenceInsert(empty, x)
        both = SequenceInsert(one, a)
        b = SequenceAt(both, i)
        y = Relu(b) }}""",
    "functions": f"""{HEAD}> {{
        a = my.Scale<by = 2.0>(x)
        s = Shape(x)
        t = my.Twice(s)
        r = my.Twice(a)
        y = my.Offset(r) }}
        <domain: "my", opset_import: ["": 22]>
        Scale <by> (v) => (u) {{
            k = Constant<value_float: float = @by>()\n m = Mul(v, k)\n u = Neg(m) }}
        <domain: "my", opset_import: ["": 22]>
        Twice (v) => (u) {{ u = Add(v, v) }}
        <domain: "my", opset_import: ["": 22]>
        Offset (v) => (u) {{ k = Constant<value = float {{0.5}}>()\n u = Add(v, k) }}""",
}


@pytest.mark.parametrize("keep_io", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_the_model_is_valid_and_close(name, keep_io):
    model = parse(MODELS[name])
    feeds = sample_feeds(model)
    expected = run_onnxruntime(model, feeds)
    interface = [*model.graph.inputs, *model.graph.outputs]
    model.to_float16(keep_io)
    onnx.checker.check_model(model.to_proto(), full_check=True)
    assert [*model.graph.inputs, *model.graph.outputs] == interface
    dtype = np.float32 if keep_io else np.float16
    actual = run_onnxruntime(model, {name: x.astype(dtype) for name, x in feeds.items()})
    assert_close(actual, {name: y.astype(dtype) for name, y in expected.items()}, 5e-3)
    assert any(v.dtype == np.float16 for node in model.graph.nodes for v in node.outputs)
    for cast in model.graph.find("Cast", subgraphs=True):
        source = cast.inputs[0].producer
        assert source is None or not source.is_op("Cast") or cast.inputs[0].dtype == np.int64


@pytest.mark.parametrize("name", cases())
def test_cases_stay_valid(name):
    onnx.checker.check_model(gk.load(cases()[name][0]).to_float16().to_proto(), full_check=True)


@pytest.mark.parametrize("move", ["Resize(c, , s)", "Gather(c, i)", "Concat<axis = 0>(c, c)"])
def test_a_phase_stays_in_float32_up_to_its_sine(move):
    model = parse(
        f"""g (float[4] x) => (float[?] y) <int64 zero = {{0}}, float[1] s = {{2}},
            int64[2] i = {{3, 1}}> {{ c = CumSum(x, zero)\n m = {move}\n y = Sin(m) }}"""
    )
    feeds = {"x": np.float32([1000, 1500, 2001, 0.25])}
    expected = run_onnxruntime(model, feeds)
    assert_close(model.to_float16().into_session().run(feeds), expected, 1e-3)


def test_a_spelled_out_norm_stays_in_float32():
    model = parse(
        f"""{HEAD}, float tiny = {{1e-12}}> {{
        m = ReduceMean<axes = [1]>(x)
        d = Sub(x, m)
        q = Mul(d, d)
        v = ReduceMean<axes = [1]>(q)
        e = Add(v, tiny)
        s = Sqrt(e)
        n = Div(d, s)
        y = Mul(n, w) }}""",
        13,
    )
    feeds = {"x": np.float32([[1000, -2000, 3000, 0], [5, 5, 5, 5]])}
    expected = run_onnxruntime(model, feeds)
    model.to_float16()
    assert op_types(model) == "ReduceMean Sub Mul ReduceMean Add Sqrt Div Cast Mul Cast"
    assert_close(model.into_session(providers=["numpy"]).run(feeds), expected, 2e-3)


def test_arithmetic_on_shapes_stays_exact():
    model = parse(
        """g (float[N] x) => (int64[1] y) <float k = {1.5}>
        { s = Shape(x)\n f = Cast<to = 1>(s)\n m = Mul(f, k)\n y = Cast<to = 7>(m) }"""
    )
    session = model.to_float16().into_session(providers=["numpy"])
    assert session.run([np.zeros(4002, np.float32)])["y"] == 6003


def test_integer_sums_are_scaled_before_they_are_narrowed():
    model = parse(
        """g (uint8[1,4] x) => (float[1,1] y)
        <uint8[4,1] w = {255, 255, 255, 255}, float k = {1e-5}>
        { n = MatMulInteger(x, w)\n f = Cast<to = 1>(n)\n m = Mul(f, k)\n y = Relu(m) }"""
    )
    session = model.to_float16().into_session(providers=["numpy"])
    assert session.run([np.full((1, 4), 255, np.uint8)])["y"] == pytest.approx(2.601, rel=1e-3)


X = np.float32([[-20, -21, -19, -22], [1, 2, 3, 0.5]])
ROWS = np.int64([[0, 0, 0, 0], [1, 1, 0, 1]])
COUNTS = np.int64([[5, 3001, 4099, 160001], [2049, 0, 70001, 7]])
GAIN = np.float32([[50, 9, -30, 2], [4, 70, 8, -5], [-20, 3, 60, 1], [7, -6, 2, 80]])
RANGES = {
    "counts that are scaled down": (lambda x, n, keep: n.cast("float") / 16000, 1e-3),
    "positions times frequencies": (
        lambda x, n, keep: (n.cast("float").reshape([8, 1]) @ np.float32([[1, 0.01]])).cos(), 1e-3,
    ),
    "the difference of two counts": (lambda x, n, keep: (n + 1).cast("float") - n.cast("float"), 0),
    "a large gain": (lambda x, n, keep: x * 1e4 * 30 / 3e5, 2e-3),
    "a tiny gain": (lambda x, n, keep: x * 1e-5 * 1e-4 * 1e4 * 1e4, 2e-3),
    "gains that differ by channel": (
        lambda x, n, keep: x * np.float32([1e-9, 1, 1, 1]) * np.float32([1e9, 1, 1, 1]), 2e-3,
    ),
    "an offset that cancels": (lambda x, n, keep: (x * 0.3 + 3000) - 3000, 2e-3),
    "an epsilon": (lambda x, n, keep: (x.relu() + 1e-12).log(), 2e-3),
    "a large limit": (lambda x, n, keep: (x * 1e5).clip(-1e6, 1e6) / 1e6, 2e-3),
    "layers that amplify": (
        lambda x, n, keep: (x @ GAIN @ GAIN @ GAIN) / 1e6, 5e-3,
    ),
    **{
        f"masks of {low:g}": (
            lambda x, n, keep, low=low: (
                x * 0.5 + (1 - keep.cast("float")) * low + keep.equal(0).where(low / 4, 0.0)
            ).softmax(), 5e-3,
        )
        for low in (-1e3, -1e4, -6e4, -1e8, -2e38)
    },
}  # fmt: skip


def built(function):
    g = gk.Graph()
    x, n, keep = g.input("x", "float[2,4]"), g.input("n", "int64[2,4]"), g.input("k", "int64[2,4]")
    g.output(function(x, n, keep), "y")
    return gk.Model(g), {"x": X, "n": COUNTS, "k": ROWS}


def on_numpy(model, feeds):
    """ONNX Runtime would compute most of a float16 model in float32."""
    return gk.Session(model, gk.SessionOptions(optimize=False), providers=["numpy"]).run(feeds)


@pytest.mark.parametrize("is_fed", [False, True])
@pytest.mark.parametrize("name", RANGES)
def test_what_float16_cannot_hold_stays_right(name, is_fed):
    function, tolerance = RANGES[name]
    model, feeds = built(function)
    expected = run_onnxruntime(model, feeds)
    # Short, unpadded feeds must not talk the conversion out of what it has proved.
    mild = {"x": X, "n": COUNTS % 4, "k": np.ones_like(ROWS)}
    model.to_float16(feeds=mild if is_fed else None)
    assert_close(on_numpy(model, feeds), expected, tolerance)


def test_a_mask_that_the_caller_gives_stays_in_float32():
    model = parse(
        """g (float[2,4] x, float[4] mask) => (float[2,4] y) <int64[1] first = {0}>
        { a = Neg(x)\n m = Unsqueeze(mask, first)\n s = Add(a, m)\n y = Softmax(s) }"""
    )
    feeds = {"x": X, "mask": np.full(4, -3e38, np.float32)}
    assert_close(on_numpy(model.to_float16(), feeds), {"y": np.full((2, 4), 0.25, np.float32)})


@pytest.mark.parametrize("variance", [1e6, 1e-10])
def test_extreme_statistics_of_a_batch_norm(variance):
    model = parse(
        f"""g (float[4,1] x) => (float[4,1] y) <float[1] s = {{1}}, float[1] z = {{0}},
        float[1] v = {{{variance}}}> {{ y = BatchNormalization<epsilon = 1e-12>(x, s, z, z, v) }}"""
    )
    feeds = {"x": np.float32([[1], [2], [-1], [0.5]]) * np.float32(variance**0.5)}
    assert_close(on_numpy(model.copy().to_float16(), feeds), run_onnxruntime(model, feeds), 2e-3)


def test_a_loop_adds_up_in_float32():
    model = parse(
        """g (float[4] x) => (float[4] y) <int64 n = {3000}> { y = Loop(n, "", x) <
        body = b (int64 i, bool c, float[4] v) => (bool d, float[4] u)
            { d = Identity(c)\n u = Add(v, x) }> }"""
    )
    y = on_numpy(model.to_float16(), {"x": np.float32([1, 30, -2, 0.5])})["y"]
    assert y.tolist() == [3001, 90030, -6002, 1500.5]


@pytest.mark.parametrize("argument", ["feeds", "verify"])
@pytest.mark.parametrize("scale", [1e4, 1e-8])
def test_feeds_show_data_that_is_not_ordinary(scale, argument):
    model, feeds = built(lambda x, n, keep: (x * 3).abs() * 2)
    extreme = {**feeds, "x": X * np.float32(scale)}
    expected = run_onnxruntime(model, extreme)["y"]
    model.to_float16(**{argument: [feeds, extreme]})
    np.testing.assert_allclose(on_numpy(model, extreme)["y"], expected, rtol=2e-3)


def test_feeds_show_that_the_layers_after_counts_fit():
    weights = np.random.default_rng(0).standard_normal((8, 8), np.float32) / 3
    model, feeds = built(lambda x, n, k: ((n.cast("float").reshape([1, 8]) / 1e5) @ weights).relu())
    with pytest.warns(UserWarning, match="was converted.*feeds="):
        model.copy().to_float16()
    (relu,) = model.to_float16(feeds=feeds).graph.find("Relu")
    assert relu.inputs[0].dtype == np.float16


def test_an_interface_that_does_not_fit_is_named():
    model, _ = built(lambda x, n, keep: x * 1e6)
    with pytest.warns(UserWarning, match="range or the digits for .*'y'"):
        model.to_float16(keep_io=False)


@pytest.mark.parametrize(("keep", "dtype"), [((), np.float16), ("Gemm", np.float32)])
def test_a_tied_weight_is_stored_once(keep, dtype):
    g = gk.Graph()
    table = g.constant(np.random.default_rng(0).standard_normal((256, 32), np.float32) / 6)
    g.output(g.op.Gemm(g.op.Gather(table, g.input("i", "int64[N]")).relu(), table, transB=1), "y")
    assert [v.dtype for v in gk.Model(g).to_float16(keep=keep).graph.initializers] == [dtype]


def test_converting_nothing_warns():
    model = parse(f"{HEAD}> {{ y = my.Op(x, w) }}")
    with pytest.warns(UserWarning, match="Nothing was converted to float16: 0 of 1 nodes.*1 Op"):
        model.to_float16()


@pytest.mark.parametrize("keep", ["Mul", ["/head/*"], lambda node: node.op_type == "Mul"])
def test_keep(keep):
    model = parse(f'{HEAD}> {{ a = Relu(x)\n ["/head/scale"] y = Mul(a, w) }}')
    model.to_float16(keep=keep)
    assert (model.graph["a"].dtype, model.graph["w"].dtype) == (np.float16, np.float32)


def test_a_misspelt_keep_is_refused():
    with pytest.raises(gk.GraphError, match="Did you mean 'Resize'"):
        parse(MODELS["resize"]).to_float16(keep=["Resise"])


def test_a_model_without_standard_operators_gains_them():
    model = gk.parse(
        """<ir_version: 10, opset_import: ["ai.onnx.ml": 3]>
        g (float[2] x) => (float[2] y) { y = ai.onnx.ml.Binarizer(x) }"""
    )
    y = run_onnxruntime(model.to_float16(keep_io=False), {"x": np.float16([-1, 2])})["y"]
    assert (y.dtype, y.tolist()) == (np.float16, [0, 1])


def test_unknown_operators_still_get_float32():
    model = parse(f"{HEAD}> {{ a = Mul(x, w)\n b = my.Op(a)\n y = Add(b, a) }}")
    model.to_float16().check()
    assert model.graph["w"].dtype == np.float16
    assert model.graph.find("Op")[0].inputs[0].dtype == np.float32


def test_a_recurrent_layer_bounds_what_an_integer_mask_left_open():
    text = """g (float[3,1,2] x, int64[3,1,1] mask) => (float[3,1,1,2] y)
        <float[1,1,2] w = {1, -1}, float[1,1,1] r = {0.5}, float[1,2] head = {2, -3}> {
        real = Cast<to = 1>(mask)
        masked = Mul(x, real)
        h = RNN<hidden_size = 1>(masked, w, r)
        y = MatMul(h, head) }"""
    model = parse(text).to_float16()
    assert [model.graph.find(op)[0].outputs[0].dtype for op in ("Mul", "MatMul")] == ["f", "e"]
