import ast
import runpy

import numpy as np
import pytest

import graphkit as gk
from benchmarks.workloads import LIGHT, workload
from graphkit.ops import AttrKind, AttrList
from graphkit.testing import assert_same_structure
from graphkit.types.dtypes import DTYPES_BY_NAME
from tests.support import assert_close, cases, node_cases

HEADER = '<ir_version: 10, opset_import: ["" : 22, "my" : 1]>'
HOSTILE = [
    'x"); raise SystemExit(1) #',
    "a'b\\\n'''\"\"\"\0",
    "{weights}",
    "‮\U0001f600",
    "ｇ",  # noqa: RUF001
    *["g", "np", "model", "weights", "object", "complex", "class", "None", "1", "-", "build_body"],
]


def built(source):
    namespace = {}
    exec(source, namespace)
    return namespace["build"]()


def rebuilt(model, weights=None):
    twin = built(model.to_python(weights))
    assert_same_structure(model, twin)
    return twin


def with_constants(arrays):
    g = gk.Graph(opset=25)
    for index, array in enumerate(arrays):
        g.output(g.initializer(f"c{index}", array))
    return gk.Model(g)


def test_the_source_is_plain_builder_code():
    g = gk.Graph("small")
    x = g.input("x", "float[N,2]")
    y = g.op.LeakyRelu(x + g.initializer("bias", np.float32([0.1, 2])), alpha=np.float32(0.3))
    g.output(y, "y")
    g.nodes[0].outputs[0].rename("/block.0/Add_output_0")
    assert gk.Model(g).to_python().splitlines()[5:] == [
        "def build() -> gk.Model:",
        "    model = gk.Model(opsets=22)",
        "    g = model.graph",
        '    g.name = "small"',
        "",
        '    x = g.input("x", "float[N,2]")',
        '    bias = g.initializer("bias", np.array([0.1, 2.0], np.float32))',
        "",
        '    block_0_add = g.op.Add(x, bias).rename("/block.0/Add_output_0")',
        '    y = g.op.LeakyRelu(block_0_add, alpha=np.float32(0.3)).rename("y")',
        "    g.set_outputs([y])",
        "",
        "    return model",
    ]


def test_every_node_test_is_rebuilt():
    models = {case.name: gk.load(case.model) for case in node_cases()}
    assert [name for name, m in models.items() if gk.diff(m, built(m.to_python()))] == []


@pytest.mark.parametrize("path", sorted(LIGHT.glob("*.onnx")), ids=lambda path: path.stem)
def test_light_models_are_rebuilt(path):
    model = gk.load(path)
    assert rebuilt(model).ir_version == model.ir_version


def test_minilm_is_rebuilt_from_a_folder_that_was_moved(tmp_path):
    model = gk.load(workload("minilm")[0])
    (tmp_path / "old").mkdir()
    source = model.to_python(tmp_path / "old" / "weights.npz")
    assert len(source) < 400_000
    assert "add_node" not in source
    (tmp_path / "old" / "minilm.py").write_text(source)
    folder = (tmp_path / "old").rename(tmp_path / "new")
    twin = runpy.run_path(folder / "minilm.py")["build"]()
    assert_same_structure(model, twin)
    assert [repr(node) for node in twin.graph.nodes] == [repr(node) for node in model.graph.nodes]


@pytest.mark.parametrize("name", cases())
def test_a_rebuilt_model_runs_the_same(name):
    path, runs = cases()[name]
    session = rebuilt(gk.load(path)).into_session()
    for feeds, expected in runs:
        assert_close(session.run(feeds), expected)


@pytest.mark.parametrize("in_file", [False, True])
@pytest.mark.parametrize("name", [name for name in DTYPES_BY_NAME if name != "string"])
def test_any_bits_of_any_dtype_are_exact(name, in_file, tmp_path):
    dtype = DTYPES_BY_NAME[name]
    noise = np.random.default_rng(0).integers(0, 2 if name == "bool" else 256, 300 * dtype.itemsize)
    flat = noise.astype(np.uint8).view(dtype)
    with np.errstate(all="ignore"):
        special = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-40]).astype(dtype)
    ones = np.full(dtype.itemsize * 2, 1 if name == "bool" else 255, np.uint8).view(dtype)
    arrays = [
        flat.reshape(3, 100),
        flat[:60].reshape(3, 4, 5),
        flat[:0].reshape(2, 0),
        special,
        ones,
    ]
    arrays += [flat[:1].reshape(()), np.repeat(flat[:1], 100), np.repeat(ones[:1], 100)]
    twin = built(with_constants(arrays).to_python(tmp_path / "w.npz" if in_file else None))
    for array, value in zip(arrays, twin.graph.outputs, strict=True):
        assert (value.dtype, value.shape) == (dtype, array.shape)
        assert value.value.tobytes() == array.tobytes()


def test_strings_and_sparse_tensors(tmp_path):
    words = np.array([*HOSTILE, b"\xff", ""] * 5, object)
    sparse = gk.SparseTensor(np.arange(70.0), np.arange(70) * 2, (200,))
    twin = rebuilt(with_constants([words, np.array("one"), sparse]), tmp_path / "w.npz")
    assert twin.graph["c0"].value.tolist() == words.tolist()


def test_every_kind_of_attribute():
    payload = float(np.uint64(0x7FF8_0000_2000_0000).view(np.float64))
    attributes = {
        "floats": [0.1, float(np.float32(0.1)), -0.0, -np.inf, np.nan, payload, 1e300, 3.0],
        "ints": [-(2**63), 2**63 - 1],
        "strings": ["é", b"\xff"],
        "no_ints": [],
        "no_floats": AttrList([], AttrKind.FLOATS),
        "tensors": [np.float16([1]), np.array("a")],
        "types": [gk.parse_type("seq(map(int64, float[N]))"), gk.OpaqueType("a,b", ")")],
        "graphs": [gk.parse_graph("b () => (float[2] r) { r = Neg(x) }")],
        "name": 1.0,
    }
    g = gk.Graph()
    g.input("x", "float[2]")
    g.add_node(gk.Node("Odd", ["", "x", ""], ["", "y"], domain="my", attrs=attributes))
    twin = rebuilt(gk.Model(g.set_outputs(["y"]))).graph.nodes[0]
    assert np.array(twin.attrs["floats"]).tobytes() == np.array(attributes["floats"]).tobytes()
    assert twin.attrs["no_floats"].kind == AttrKind.FLOATS
    assert repr(twin) == repr(g.nodes[0])


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_names_stay_data(name, tmp_path):
    function = gk.Function(name, domain=name, attrs={name: 1.0}, overload=name)
    function.output(function.op.LeakyRelu(function.input(name), alpha=function.attr(name)))
    g = gk.Graph(name)
    x = g.input(name, np.float32, [name, 100])
    x = x + g.initializer(name + "!", np.arange(100, dtype=np.float32))
    x = g.op.Neg(function(x, **{name: 2.0}), name=name).rename(name + "?")
    g.output(g.loop(lambda i, go, x: (go, x + 1), state=[x], trips=2))
    g.output(g.constant(np.array([name], object)))
    g.output(g.constant(np.complex64([1j])))
    model = gk.Model(g, producer_name=name, doc=name, metadata={name: name})
    x.producer.doc, x.metadata = name, {name: name}
    source = model.to_python(tmp_path / "{it's}.npz")
    assert source.isascii()
    assert not any(isinstance(node, ast.Raise) for node in ast.walk(ast.parse(source)))
    twin = built(source)
    assert_same_structure(model, twin)
    assert (twin.doc, twin.metadata, twin.graph.name) == (name, {name: name}, name)
    assert (twin.graph.node(name).doc, twin.graph[name + "?"].metadata) == (name, {name: name})


@pytest.mark.parametrize(
    "body",
    [
        "y = Add(x, i)",
        "y = Neg(a) a = Relu(x)",
        "y = Neg(nowhere)",
        "a = Neg(x) a = Relu(x) y = Abs(a)",
        "x = Neg(i) y = Abs(x)",
        "y = Bogus(x)",
        "y = Relu<bogus = 1>(x)",
        "y = Neg(x) y = Abs(y)",
        "y = Concat<axis = 0>(x, x)",
        "a = my.Custom(x) y = Relu(a)",
        "Split_2, Split_1 = Split<num_outputs = 2>(x) y = Concat<axis = 0>(Split_1, Split_2)",
        "y = If(c) <then_branch = t () => (y) { y = Neg(x) }, else_branch = e () => (x) {}>",
        "y = If(c) <then_branch = t () => (r) { r = Add(x, i) }, else_branch = e () => (x) {}>",
        "y = Loop(, c, x) <body = b (i, c, x) => (c, r) { r = Neg(x) }>",
    ],
)
def test_odd_and_faulty_models_are_rebuilt(body):
    rebuilt(gk.parse(f"{HEADER} m (float[2] x, int64[2] i, bool c) => (float[2] y) {{ {body} }}"))


def test_a_cycle_is_rebuilt():
    model = gk.parse(HEADER + "m (float[2] x) => (float[2] y) { y = Neg(a) a = Add(x, y) }")
    assert repr(built(model.to_python()).graph.nodes) == repr(model.graph.nodes)


def test_a_type_that_only_the_file_knows_is_kept():
    text = """m (float[4] x, int64[2] s) => (y) <float[2,2] a, int32[7] b>
        { a = Reshape(x, s) b = my.Custom(a) y = Neg(b) }"""
    twin = rebuilt(gk.parse(HEADER + text)).graph
    assert (str(twin["a"].type), str(twin["y"].type)) == ("float[2,2]", "int32[7]")


def test_a_bad_weights_path_is_named(tmp_path):
    with pytest.raises(gk.GraphError, match=r"Cannot write .*missing"):
        with_constants([np.arange(100)]).to_python(tmp_path / "missing" / "w.npz")
