"""Each rule and its near misses: what is left of a small graph, with the outputs unchanged."""

import numpy as np
import pytest

from tests.passes.oracle import op_types, optimized, parse, sample_feeds

END = 2**63 - 1


def check(inputs, body, expected, opset=22, output="float"):
    """`body` computes y. Lines such as `int64[1] a = {0}` are initializers."""
    lines = [line.strip() for line in body.split(";")]
    constants = [line for line in lines if line.endswith("}")]
    nodes = "\n".join(line for line in lines if line not in constants)
    model = parse(f"g ({inputs}) => ({output}[] y) <{', '.join(constants)}> {{ {nodes} }}", opset)
    (y,) = model.graph.outputs
    y.declared_type = y.type
    after = optimized(model, sample_feeds(model), sample_feeds(model, N=1, M=2))
    assert op_types(after) == expected


def weights(name, *shape, low=-1.0):
    values = np.random.default_rng(list(name.encode())).uniform(low, 1.5, shape).ravel()
    return f"float{list(shape)} {name} = {{{', '.join(f'{v:.3f}' for v in values)}}}"


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("h = Identity(r)", ""),
        ("h = Dropout(r)", ""),
        ("float p = {0.5}; bool t = {0}; h, mask = Dropout(r, p, t)", ""),
        ("d, mask = Dropout(r); h = Where(mask, d, x)", "Dropout Where"),
        ("h = Cast<to=1>(r)", ""),
        ("h = CastLike(r, x)", ""),
        ("h = Concat<axis=0>(r)", ""),
        ("float[0,3] e = {}; h = Concat<axis=0>(e, r)", ""),
        ("h = Sum(r)", ""),
        ("h = Split<num_outputs=1>(r)", ""),
        ("int64[2] s = {0,-1}; h = Reshape(r, s)", ""),
        ("int64[2] s = {3,-1}; h = Reshape(r, s)", "Reshape"),
        ("h = Flatten(r)", ""),
        ("int64[2] s = {1,3}; h = Expand(r, s)", ""),
        ("int64[3] s = {1,1,1}; h = Expand(r, s)", "Expand"),
        ("int64[2] s = {1,1}; h = Tile(r, s)", ""),
        ("int64[4] p = {0,0,0,0}; h = Pad(r, p)", ""),
        ("int64[4] p = {0,1,0,-1}; h = Pad(r, p)", "Pad"),
        (f"int64[1] a = {{0}}; int64[1] b = {{{END}}}; h = Slice(r, a, b)", ""),
        ("int64[1] a = {0}; int64[1] b = {2}; h = Slice(r, a, b)", "Slice"),
        ("int64[1] a = {-1}; int64[1] b = {-9}; h = Slice(r, a, b, a, a)", "Slice"),
        ("h = Transpose<perm=[0,1]>(r)", ""),
        ("h = Transpose(r)", "Transpose"),
        ("float k = {0}; h = Add(k, r)", ""),
        ("float[3] k = {1,1,1}; h = Mul(r, k)", ""),
        ("float[1,1,1] k = {1}; h = Mul(r, k)", "Mul"),
        ("float[3] k = {1,1,2}; h = Mul(r, k)", "Mul"),
        ("float k = {0}; h = Sub(r, k)", ""),
        ("float k = {0}; h = Sub(k, r)", "Sub"),
        ("float k = {1}; h = Div(k, r)", "Div"),
        ("bool c = {0}; h = Where(c, x, r)", ""),
        ("bool c = {1}; float k = {2}; h = Where(c, k, r)", "Where"),
        ("n = Neg(r); h = Neg(n)", ""),
        ("a = Abs(r); h = Abs(a)", "Abs"),
    ],
)
def test_no_ops(body, left):
    expected = " ".join(f"Sin {left} Tanh".split())
    check("float[N,3] x", f"r = Sin(x); {body}; y = Tanh(h)", expected)


def test_a_constant_that_may_broadcast_an_open_size_is_no_no_op():
    check("float[N] x", "float[3] k = {0,0,0}; y = Add(x, k)", "Add")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a = Sin(x); b = Sin(x); y = Sub(a, b)", "Sin Sub"),
        ("a = Add(x, z); b = Add(z, x); y = Mul(a, b)", "Add Mul"),
        ("a = Sub(x, z); b = Sub(z, x); y = Mul(a, b)", "Sub Sub Mul"),
        ("a = Softmax(x); b = Softmax<axis=-1>(x); y = Mul(a, b)", "Softmax Mul"),
        ("a = Softmax(x); b = Softmax<axis=0>(x); y = Mul(a, b)", "Softmax Softmax Mul"),
        ("float j = {2}; float k = {2}; a = Mul(x, j); b = Mul(x, k); y = Add(a, b)", "Mul Add"),
        (
            "float j = {0.0}; float k = {-0.0}; a = Div(x, j); b = Div(x, k); y = Sub(a, b)",
            "Div Div Sub",
        ),
        (
            "a, b = Split<num_outputs=2>(x); c, d = Split<num_outputs=2>(x); y = Sub(a, d)",
            "Split Sub",
        ),
    ],
)
def test_common_subexpressions(body, expected):
    check("float[2,3] x, float[2,3] z", body, expected)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("<perm=[1,2,0]>", "<perm=[2,0,1]>", "Sin"),
        ("<perm=[1,2,0]>", "<perm=[0,2,1]>", "Transpose Sin"),
        ("<perm=[1,2,0]>", "", "Transpose Sin"),
        ("", "", "Sin"),
    ],
)
def test_transposes(first, second, expected):
    body = f"a = Transpose{first}(x); b = Transpose{second}(a); y = Sin(b)"
    check("float[3,3,N] x", body, expected)


@pytest.mark.parametrize(
    ("middle", "second", "expected"),
    [
        ("LeakyRelu<alpha=0.5>(a)", "[2,0,1]", "LeakyRelu"),
        ("Clip(a, , k)", "[2,0,1]", "Clip"),
        ("Relu(a)", "[1,2,0]", "Transpose Relu Transpose"),
        ("Softmax(a)", "[2,0,1]", "Transpose Softmax Transpose"),
    ],
)
def test_transposes_around_an_activation(middle, second, expected):
    body = f"a = Transpose<perm=[1,2,0]>(x); b = {middle}; y = Transpose<perm={second}>(b)"
    check("float[3,3,N] x", f"float k = {{1}}; {body}", expected)


@pytest.mark.parametrize(
    ("source", "middle", "last", "casts"),
    [
        ("float", 11, 1, 0),
        ("float", 11, 6, 1),
        ("float", 10, 1, 2),
        ("float", 6, 1, 2),
        ("float", 9, 1, 2),
        ("int32", 7, 1, 1),
        ("int32", 1, 6, 2),
        ("int64", 11, 7, 2),
        ("int64", 6, 7, 2),
        ("int8", 2, 6, 2),
        ("int8", 1, 6, 1),
        ("int16", 1, 3, 2),
        ("bool", 7, 1, 1),
    ],
)
def test_casts(source, middle, last, casts):
    output = {1: "float", 3: "int8", 6: "int32", 7: "int64"}[last]
    body = f"a = Cast<to={middle}>(x); b = Cast<to={last}>(a); y = Abs(b)"
    check(f"{source}[8] x", body, "Cast " * casts + "Abs", output=output)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("int64[2] t = {-1,2}; a = Reshape(x, s); y = Reshape(a, t)", "Reshape"),
        # The 0 copies the first Reshape's 6, and not the N of x.
        ("int64[3] t = {0,1,-1}; a = Reshape(x, s); y = Reshape(a, t)", "Reshape"),
        (
            "int64[2] t = {-1,3}; int64[3] u = {0,1,3}; a = Reshape(x, t); y = Reshape(a, u)",
            "Reshape",
        ),
        ("int64[3] t = {-1,0,1}; a = Reshape(x, s); y = Reshape(a, t)", "Reshape Reshape"),
        ("int64[3] t = {-1,2,3}; a = Flatten(x); b = Reshape(a, t); y = Sin(b)", "Sin"),
        ("a = Unsqueeze(x, one); y = Flatten<axis=2>(a)", "Reshape"),
        ("a = Unsqueeze(x, one); b = Squeeze(a, one); y = Sin(b)", "Sin"),
        ("a = Unsqueeze(x, last); y = Unsqueeze(a, one)", "Unsqueeze"),
        ("int64[1] zero = {0}; a = Unsqueeze(x, one); y = Unsqueeze(a, zero)", "Unsqueeze"),
    ],
)
def test_reshapes(body, expected):
    constants = "int64[2] s = {6,-1}; int64[1] one = {1}; int64[1] last = {-1}"
    check("float[N,2,3] x", f"{constants}; {body}", expected)


def test_axes_as_attributes():
    check("float[1,N,1,1] x", "a = Squeeze<axes=[0]>(x); y = Squeeze<axes=[1]>(a)", "Squeeze", 9)


@pytest.mark.parametrize(
    ("first", "second", "slices"),
    [
        ((1, 7, 0, 1), (-3, -1, 1, 1), 1),
        ((1, 7, 0, 2), (1, END, -2, 2), 1),
        ((-2, -9, 0, -1), (0, 2, 1, 1), 1),
        ((2, 99, 0, 1), (3, 99, 0, 1), 1),
        ((1, -1, 0, 1), (1, 9, 0, 1), 2),
        ((1, 7, 0, 1), (-3, END, -2, 1), 2),
        ((1, 7, 0, 1), (4, 0, 0, -1), 2),
    ],
)
def test_slices(first, second, slices):
    lists = "; ".join(f"int64[1] k{i} = {{{n}}}" for i, n in enumerate(first + second))
    body = f"{lists}; a = Slice(x, k0, k1, k2, k3); y = Slice(a, k4, k5, k6, k7)"
    check("float[9,9] x", body, " ".join(["Slice"] * slices))


def test_slices_with_attributes():
    body = "a = Slice<starts=[1], ends=[4]>(x); y = Slice<starts=[1], ends=[3], axes=[1]>(a)"
    check("float[5,5] x", body, "Slice", 9)


STATISTICS = "; ".join([*(weights(name, 4) for name in "stm"), weights("v", 4, low=0.1)])


@pytest.mark.parametrize(
    ("op_type", "call"),
    [
        ("Conv", "<group=2>(x, w)"),
        ("Conv", "<group=2>(x, w, b)"),
        ("ConvTranspose", "<group=2>(x, w, b)"),
    ],
)
@pytest.mark.parametrize(
    ("after", "left"),
    [
        (f"{STATISTICS}; y = BatchNormalization<epsilon=0.5>(c, s, t, m, v)", ""),
        (f"{weights('k', 4, 1, 1)}; h = Mul(k, c); y = Add(h, k)", ""),
        ("float k = {3}; y = Mul(c, k)", ""),
        (f"{weights('k', 4, 1, 1, 1)}; y = Mul(c, k)", " Mul"),
        (f"{weights('k', 1, 1, 4, 1, 1)}; y = Add(c, k)", " Add"),
        ("float k = {inf}; y = Mul(c, k)", " Mul"),
        ("float k = {3}; h = Mul(c, k); y = Sub(h, c)", " Mul Sub"),
    ],
)
def test_conv_affine(op_type, call, after, left):
    conv = f"{weights('w', 4, 2, 2, 2)}; {weights('b', 4)}; c = {op_type}{call}"
    check("float[1,4,5,5] x", f"{conv}; {after}", op_type + left)


def test_a_constant_along_the_width_is_not_one_for_each_channel():
    body = f"{weights('w', 4, 4, 2, 2)}; {weights('k', 4)}; c = Conv(x, w); y = Add(c, k)"
    check("float[1,4,5,5] x", body, "Conv Add")


def test_a_training_batch_norm_stays():
    norm = "y, mean, var = BatchNormalization<training_mode=1>(c, s, t, m, v)"
    body = f"{weights('w', 4, 4, 1)}; {STATISTICS}; c = Conv(x, w); {norm}"
    check("float[2,4,5] x", body, "Conv BatchNormalization")


def test_a_convolution_whose_weights_are_fed_stays():
    body = f"{STATISTICS}; c = Conv(x, w); y = BatchNormalization(c, s, t, m, v)"
    check("float[1,4,5] x, float[4,4,2] w", body, "Conv BatchNormalization")


@pytest.mark.parametrize(
    ("pad", "attributes", "fused"),
    [
        ("int64[8] k = {0,0,1,0,0,0,2,3}; p = Pad(x, k)", "<pads=[0,1,1,0], strides=[2,1]>", True),
        ("int64[8] k = {0,0,1,0,0,0,2,3}; p = Pad(x, k)", '<auto_pad="VALID">', True),
        ("int64[2] k = {1,2}; int64[1] a = {-2}; float z = {0}; p = Pad(x, k, z, a)", "", True),
        ("int64[8] k = {0,0,1,0,0,0,2,3}; p = Pad(x, k)", '<auto_pad="SAME_UPPER">', False),
        ("int64[8] k = {0,0,1,0,0,0,2,3}; float z = {1}; p = Pad(x, k, z)", "", False),
        ('int64[8] k = {0,0,1,0,0,0,2,3}; p = Pad<mode="reflect">(x, k)', "", False),
        ("int64[8] k = {0,0,-1,0,0,0,2,3}; p = Pad(x, k)", "", False),
        ("int64[8] k = {1,0,1,0,0,0,2,3}; p = Pad(x, k)", "", False),
    ],
)
def test_conv_pad(pad, attributes, fused):
    body = f"{weights('w', 3, 2, 2, 2)}; {pad}; y = Conv{attributes}(p, w)"
    check("float[N,2,5,5] x", body, "Conv" if fused else "Pad Conv")


@pytest.mark.parametrize(("value", "expected"), [("0.0", "Conv"), ("1.0", "Pad Conv")])
def test_conv_pad_with_attributes(value, expected):
    pad = f"p = Pad<pads=[0,0,1,0,0,2], value={value}>(x)"
    check("float[N,2,5] x", f"{weights('w', 3, 2, 2)}; {pad}; y = Conv(p, w)", expected, 9)


@pytest.mark.parametrize(
    ("inputs", "body", "expected"),
    [
        ("float[N,3] x, float[3] b", "p = MatMul(x, w); y = Add(b, p)", "Gemm"),
        ("float[N,3] x, float[N,1] b", "p = MatMul(x, w); y = Add(p, b)", "Gemm"),
        ("float[N,3] x, float[M,3] b", "p = MatMul(x, w); y = Add(p, b)", "MatMul Add"),
        ("float[N,3] x, float[1,1,3] b", "p = MatMul(x, w); y = Add(p, b)", "MatMul Add"),
        ("float[2,N,3] x, float[3] b", "p = MatMul(x, w); y = Add(p, b)", "MatMul Add"),
        ("float[3] x, float[3] b", "p = MatMul(x, w); y = Add(p, b)", "MatMul Add"),
        ("float[N,3] x, float[3] b", "p = Gemm<alpha=2.0, beta=3.0>(x, w); y = Add(p, b)", "Gemm"),
        ("float[N,3] x, float[3] b", "p = Gemm(x, w, b); y = Add(p, b)", "Gemm Add"),
        ("float[N,3] x", "t = Transpose(w); y = Gemm<transB=1>(x, t)", "Gemm"),
        ("float[3,N] x", "t = Transpose(x); y = MatMul(t, w)", "Gemm"),
    ],
)
def test_gemm(inputs, body, expected):
    check(f"{inputs}, float[3,3] w", body, expected)


def test_integer_products_stay():
    body = "p = MatMul(x, x); y = Add(p, x)"
    check("int32[3,3] x", body, "MatMul Add", output="int32")


def layer_norm(mean="<axes=[-1]>", variance="<axes=[2]>", power=2, tail="y = Identity(n)"):
    return (
        f"float two = {{{power}}}; float eps = {{0.25}}; m = ReduceMean{mean}(x); d = Sub(x, m); "
        f"q = Pow(d, two); v = ReduceMean{variance}(q); e = Add(eps, v); r = Sqrt(e); "
        f"n = Div(d, r); {tail}"
    )


UNFUSED_NORM = "ReduceMean Sub Pow ReduceMean Add Sqrt Div"


@pytest.mark.parametrize(
    ("changes", "left"),
    [
        ({}, ""),
        ({"mean": "<axes=[2,1]>", "variance": "<axes=[-2,-1]>"}, ""),
        ({"mean": "", "variance": ""}, ""),
        ({"tail": f"{weights('s', 3)}; {weights('b', 1, 3)}; h = Mul(s, n); y = Add(h, b)"}, ""),
        ({"tail": f"{weights('s', 3, 1)}; y = Mul(n, s)"}, " Mul"),
        ({"tail": f"{weights('s', 1, 1, 1, 3)}; y = Add(n, s)"}, " Add"),
        ({"tail": f"{weights('s', 3)}; h = Add(n, s); y = Mul(h, s)"}, " Mul"),
        ({"tail": f"{weights('s', 3)}; h = Mul(n, s); y = Mul(h, s)"}, " Mul"),
        ({"mean": "<axes=[1]>", "variance": "<axes=[1]>"}, None),
        ({"variance": "<axes=[1,2]>"}, None),
        ({"mean": "<axes=[2], keepdims=0>"}, None),
        ({"variance": "<axes=[2], keepdims=0>"}, None),
        ({"power": 4}, None),
    ],
)
def test_layer_norm(changes, left):
    expected = UNFUSED_NORM if left is None else "LayerNormalization" + left
    check("float[3,3,3] x", layer_norm(**changes), expected, 17)


def test_layer_norm_needs_its_opset_and_known_sizes():
    check("float[3,3,3] x", layer_norm(), UNFUSED_NORM, 16)
    check("float[3,3,N] x", layer_norm(), UNFUSED_NORM, 17)


GELU_CONSTANTS = """float one = {1}; float half = {0.5}; float three = {3}; float c = {0.044715};
    float root = {1.4142135}; float rough = {1.41}; float inverse = {0.70710678};
    float k = {0.7978845608}"""
ERF = "e = Erf(a); g = Add(e, one)"
TANH = "t = Tanh(a); g = Add(one, t); h = Mul(half, x); y = Mul(h, g)"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"a = Div(x, root); {ERF}; h = Mul(x, g); y = Mul(h, half)", "Gelu"),
        (f"a = Mul(inverse, x); {ERF}; h = Mul(g, half); y = Mul(x, h)", "Gelu"),
        (f"u = Mul(x, c); a = Div(u, root); {ERF}; h = Mul(u, g); y = Mul(h, half)", "Mul Gelu"),
        (f"p = Pow(x, three); q = Mul(p, c); s = Add(x, q); a = Mul(s, k); {TANH}", "Gelu"),
        (
            f"p = Mul(x, c); q = Mul(p, x); s = Add(one, q); u = Mul(x, k); a = Mul(u, s); {TANH}",
            "Gelu",
        ),
        (f"a = Div(x, rough); {ERF}; h = Mul(x, g); y = Mul(h, half)", "Div Erf Add Mul Mul"),
        (f"a = Div(x, root); {ERF}; h = Mul(z, g); y = Mul(h, half)", "Div Erf Add Mul Mul"),
        (f"a = Div(x, root); {ERF}; y = Mul(x, g)", "Div Erf Add Mul"),
        (
            f"p = Mul(x, x); q = Mul(p, c); s = Add(x, q); a = Mul(s, k); {TANH}",
            "Mul Mul Add Mul Tanh Add Mul Mul",
        ),
    ],
)
def test_gelu(body, expected):
    check("float[N,8] x, float[N,8] z", f"{GELU_CONSTANTS}; {body}", expected)


def test_gelu_needs_its_opset_and_constants_that_add_no_axes():
    body = f"{GELU_CONSTANTS}; a = Div(x, root); {ERF}; h = Mul(x, g); y = Mul(h, half)"
    check("float[8] x", body, "Div Erf Add Mul Mul", 19)
    check("float[8] x", body.replace("float half", "float[1,1] half"), "Div Erf Add Mul Mul")


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("a = Transpose(x); b = Cos(a); y = Transpose(b)", "Cos"),
        ("a = Transpose(x); b = Max(a, a); y = Transpose(b)", "Transpose Max Transpose"),
        ("a = Max(x, w); b = Max(w, x); y = Add(a, b)", "Max Add"),
        ("a = Sum(x, x, w); b = Sum(x, w, w); y = Add(a, b)", "Sum Sum Add"),
    ],
)
def test_an_operators_traits_decide_what_applies(body, left):
    check("float[N,3] x, float[N,3] w", body, left)
