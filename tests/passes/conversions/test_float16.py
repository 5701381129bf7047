import numpy as np
import onnx
import pytest

import graphkit as gk
from tests.passes.oracle import op_types, parse, sample_feeds
from tests.support import assert_close, cases, run_onnxruntime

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


@pytest.mark.filterwarnings("ignore:Clamped")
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


def test_clamped_constants_are_reported_and_masks_give_no_nan():
    model = parse(
        """g (float[3] x) => (float[3] y, float[3] z, float[3] t)
        <float mask = {-3e38}, float big = {1e6}, float tiny = {1e-12}>
        { a = Add(x, mask)\n y = Softmax(a)\n z = Min(x, big)\n t = Max(x, tiny) }"""
    )
    with pytest.warns(UserWarning, match=r"3 constants.*'mask'.*'big' \(1e\+06 to 65504\).*'tiny'"):
        model.to_float16()
    results = model.into_session(providers=["numpy"]).run([np.float32([-50, -60, -70])])
    assert np.isfinite(results["y"]).all()
    assert (results["t"] > 0).all()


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
