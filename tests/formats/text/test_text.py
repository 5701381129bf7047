"""ONNX text syntax, JSON and textproto."""

import codecs

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import graphkit as gk
from graphkit import formats
from graphkit.formats.text import printer
from graphkit.ops import AttrKind, AttrRef
from tests.formats import samples
from tests.support import node_cases, run_onnxruntime

TEXT_SUFFIXES = [".onnxtxt", ".json", ".textproto"]


def test_the_whole_syntax_is_read():
    model = gk.parse(samples.EVERY_SYNTAX).check()
    graph, (function,) = model.graph, model.functions
    assert (model.producer_name, model.doc) == ('a "quoted" \\ name', "Größe # not a comment")
    assert (graph.name, graph["untyped"].type) == ("main graph", None)
    assert graph["bias"].is_input
    assert graph["words"].value.tolist() == ['a"b', ""]
    assert [body.name for body in graph.nodes[1].subgraphs] == ["then-branch", "inf_branch"]
    assert function.key == ("local", "scale", "fast")
    assert dict(function.attrs) == {"unused": None, "alpha": 2.0, "axes": [0]}
    attrs = graph.nodes[2].attrs
    assert attrs["empty"].kind == AttrKind.FLOATS
    assert [str(type_) for type_ in attrs["tps"]] == ["float[2]", "map(string, int64)"]
    assert [array.tolist() for array in attrs["ts"]] == [[1], 2, ["x"]]
    assert [body.name for body in attrs["gs"]] == ["one", "t w o"]
    assert attrs["gs"][1].nodes[0].attrs["of"][0].nodes[0].inputs == [graph["x"]]


def test_print_parse_print_is_stable_and_loses_nothing():
    model = gk.parse(samples.EVERY_SYNTAX)
    again = gk.parse(model.to_text())
    assert again.to_text() == model.to_text()
    assert again.to_proto().SerializeToString() == model.to_proto().SerializeToString()


def test_numbers_are_exact_without_onnxs_printer(monkeypatch):
    monkeypatch.setattr(printer, "_ONNX_PRINTS_EXACTLY", False)
    g = gk.Graph()
    numbers = np.array([1 / 3, 123456789, 1e-30, -0.0, 1e22, np.inf])
    arrays = [numbers, numbers.astype(np.float32), np.float16([0.1, -2]), np.complex64([1j / 3])]
    arrays += [np.array([True, False]), np.int8([-128]), np.uint64([2**64 - 1])]
    for array in arrays:
        g.output(g.op("Identity", g.constant(array)))
    nodes = gk.parse(gk.Model(g).to_text()).graph.nodes
    assert [node.inputs[0].value.tobytes() for node in nodes] == [a.tobytes() for a in arrays]


def test_node_tests_print_text_that_onnx_reads():
    for case in node_cases()[::7]:
        text = gk.load(case.model).to_text()
        assert gk.load(onnx.parser.parse_model(text)).to_text() == text, case.name


@pytest.mark.parametrize("suffix", TEXT_SUFFIXES)
def test_every_element_type_is_saved_exactly(suffix, tmp_path):
    arrays = {f"t{code}": samples.array_of(code) for code in samples.DTYPE_CODES}
    arrays["edges"] = np.float32([np.nan, -np.inf, -0.0, 1e-45, 3.4028235e38, 0.1])
    arrays["none"] = np.empty((0, 2), object)
    tensors = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    gk.load(samples.holding(*tensors)).save(tmp_path / f"m{suffix}")
    graph = gk.load(tmp_path / f"m{suffix}").graph
    for tensor in tensors:
        assert numpy_helper.from_array(graph[tensor.name].value, tensor.name) == tensor


@pytest.mark.parametrize("name", ["float", "inf", "a b", "é", 'q"\\', "x\r\ny", "#", "1", "<>"])
def test_any_name_stays_a_name(name, tmp_path):
    model = samples.nested_ifs(1)
    node = model.graph.nodes[0]
    node.name = node.subgraphs[0].name = model.graph.name = model.doc = name
    model.graph["x"].rename(name)
    model.graph.input(name + name, np.float32, [name])
    model.save(tmp_path / "m.onnxtxt")
    assert gk.load(tmp_path / "m.onnxtxt").to_text() == model.to_text()
    assert gk.load(tmp_path / "m.onnxtxt").graph.node(name).subgraphs[0].name == name


@pytest.mark.parametrize("suffix", [".json", ".textproto"])
def test_json_and_textproto_hold_everything(suffix, tmp_path):
    path = tmp_path / f"m{suffix}"
    gk.load(samples.everything()).save(path)
    assert onnx.load(path) == gk.load(path).to_proto() == samples.everything()


@pytest.mark.parametrize(
    ("lost", "add"),
    [
        ("sparse", lambda graph: graph.sparse_initializer.append(samples.sparse_tensor("s"))),
        (
            "sparse",
            lambda graph: graph.node.append(
                onnx.helper.make_node("Constant", [], ["s"], sparse_value=samples.sparse_tensor(""))
            ),
        ),
        (r"node\[0\].metadata_props", lambda g: g.node[0].metadata_props.add(key="k", value="v")),
        (r"graph.doc_string", lambda graph: setattr(graph, "doc_string", "About.")),
        ("denotation", lambda graph: setattr(graph.input[0].type, "denotation", "AUDIO")),
        ("quantization", lambda graph: graph.quantization_annotation.add(tensor_name="x")),
        ("does not know", lambda graph: graph.MergeFromString(b"\xa2\x06\x03new")),
        (
            "UTF-8",
            lambda g: g.initializer.add(
                name="s", data_type=TensorProto.STRING, string_data=[b"\xff"]
            ),
        ),
        (
            "exact contents",
            lambda g: g.initializer.add(name="nan", data_type=1, raw_data=b"\x01\x00\xc0\x7f"),
        ),
    ],
)
def test_saving_as_text_raises_rather_than_lose_data(lost, add, tmp_path):
    proto = onnx.parser.parse_model(samples.RELU)
    add(proto.graph)
    with pytest.raises(gk.GraphError, match=lost):
        gk.load(proto).save(tmp_path / "m.onnxtxt")
    assert samples.names_in(tmp_path) == []


def test_external_references_read_and_print(tmp_path):
    text = samples.HEADER + 'g () => (float[2] w) <float[2] w = ["location": "w.bin"]> {}'
    model = gk.parse(text)
    assert '["location": "w.bin"]' in model.to_text()
    with pytest.raises(gk.LoadError, match="load it by its path"):
        _ = model.graph["w"].value
    (tmp_path / "w.bin").write_bytes(np.float32([1, 2]).tobytes())
    model.save(tmp_path / "m.onnxtxt")
    loaded = gk.load(tmp_path / "m.onnxtxt")
    assert loaded.graph["w"].value.tolist() == [1, 2]
    assert loaded.to_text() == model.to_text()


@pytest.mark.parametrize("suffix", TEXT_SUFFIXES)
@pytest.mark.parametrize(
    "encode",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
        lambda text: text.encode("utf-16-le"),
    ],
)
def test_text_loads_in_any_encoding_under_any_name(suffix, encode, tmp_path):
    model = gk.parse(samples.RELU)
    model.doc = "Größe\n二"
    path = tmp_path / f"模型{suffix.upper()}"
    model.save(path)
    data = encode(path.read_text(encoding="utf-8"))
    for name in (path.name, "bare", "wrong.onnx"):
        (tmp_path / name).write_bytes(data)
        assert gk.load(tmp_path / name).to_proto() == model.to_proto()


def test_text_in_another_encoding_is_refused_by_line():
    with pytest.raises(gk.LoadError, match="line 5.*UTF-8"):
        gk.load((samples.RELU + "# Größe").encode("latin-1"))


@pytest.mark.parametrize(
    ("read", "text", "line", "column"),
    [
        (gk.parse, samples.RELU.replace("(x)", "(x"), 4, 1),
        (gk.parse, samples.RELU + "trailing $", 5, 10),
        (gk.parse, samples.RELU + "\0", 5, 1),
        (gk.parse, "g () => () {" + " = If <b = g () => () {" * 500, 1, 2303),
        (formats.parse_node, '"é二" = Op <a = [float {1}, float {2}], b = $> ()', 1, 44),
        (formats.parse_node, "y = Neg (x)\n z = Abs (y)", 2, 2),
        (formats.parse_node, "y = Neg (x) <a = 1> z = Abs (y)", 1, 21),
        (formats.parse_node, "y = Neg (x) $", 1, 13),
        (formats.parse_nodes, "{ y = Neg (x) } f () => () {}", 1, 17),
        (formats.parse_graph, "g () => () {}\nh () => () {}", 2, 1),
        (formats.parse_graph, samples.RELU, 1, 1),
        (formats.parse_function, "f () => () {} g () => () {}", 1, 15),
        (formats.parse_attribute, "a = 1, b = 2", 1, 8),
        (formats.parse_attribute, "a = 1 2", 1, 7),
        (formats.parse_attribute, "a = []", 1, 6),
        (formats.parse_tensor, "float[1] {1} x", 1, 14),
        (formats.parse_tensor, "float[N] {1}", 1, 10),
        (formats.parse_tensor, "float[] {1}", 1, 9),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else None,
)
def test_errors_give_line_and_column(read, text, line, column):
    with pytest.raises(gk.LoadError, match=f"line {line}, column {column}:"):
        read(text)


@pytest.mark.parametrize(
    ("read", "text", "problem"),
    [
        (gk.parse, '<domain: "a", opset_import: ["" : 21]> f (x) => (y) {y = Neg (x)}', "function"),
        (gk.parse, '<domain: "a"> f <alpha> (x) => (y) { y = Neg (x) }', "is a function"),
        (gk.parse, " # nothing\n", "empty"),
        (gk.parse, samples.RELU.encode(), "str"),
        (formats.parse_tensor, "float[3] {1, 2}", "has 2 values"),
        (formats.parse_tensor, "float[3]", "Expected a tensor"),
        (formats.parse_tensor, "float[?] {1}", "concrete shape"),
        (formats.parse_attribute, "a = [float {1}, 2]", "not all of its kind"),
        (formats.parse_attribute, "a = [1, float {1}]", "expected type INT"),
        (formats.parse_node, "y = Op <a = 1, a = 2> ()", "twice"),
    ],
)
def test_other_faults_are_named(read, text, problem):
    with pytest.raises(gk.LoadError, match=problem):
        read(text)


def test_fragments_wire_together_by_name():
    graph = formats.parse_graph("g (float[2] x, bool c) => (float[2] y) { t = local.twice (x) }")
    for node in formats.parse_nodes(
        """y = If (c) <then_branch = a () => (p) { p = Add (u, w) },
                       else_branch = b () => (t) {}>
           # Nodes come in any order.
           k = Neg (t)"""
    ):
        graph.add_node(node)
    attrs = dict([formats.parse_attribute("alpha = 0.5")])
    graph.add_node(gk.Node("LeakyRelu", ["k"], ["v"], attrs=attrs))
    graph.add_node(formats.parse_node("[last] u = Identity (v)"))
    graph.add_initializer("w", formats.parse_tensor("float[2] w = {10, 20}"))
    function = formats.parse_function('<domain: "local"> twice (a) => (b) { b = Add (a, a) }')
    model = gk.Model(graph, opsets=18).add_function(function).check()
    outputs = model.into_session(providers=["numpy"]).run({"x": [1, -1], "c": True})
    assert outputs["y"].tolist() == [9, 22]


def test_a_parsed_function_runs_elsewhere():
    function = formats.parse_function(
        """<domain: "local", opset_import: ["" : 21]>
        leak <slope: float = 0.25> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }"""
    )
    graph = gk.Graph(opset=21)
    graph.output(function(graph.input("x", "float[1]")), "y")
    assert run_onnxruntime(gk.Model(graph), {"x": np.float32([-4])})["y"] == [-1]


def test_a_reference_and_an_empty_list_of_nodes_are_read():
    assert formats.parse_attribute("a: ints = @b") == ("a", AttrRef("b", AttrKind.INTS))
    assert formats.parse_nodes("") == formats.parse_nodes("{ }") == []


@pytest.mark.parametrize(
    ("read", "whole"),
    [
        (gk.parse_node, "y = Elu <alpha = 2.0> (x)"),
        (gk.parse_attribute, "axis : int = 2"),
        (gk.parse_tensor, "float[2] w {1, 2}"),
        (gk.parse_graph, "g (float x) => (float y) { y = Relu(x) }"),
        (gk.parse_function, '<domain: "d"> f <a> (x) => (y) { y = Relu(x) }'),
    ],
)
def test_words_after_a_fragment_are_called_that(read, whole):
    with pytest.raises(gk.LoadError, match=f"column {len(whole) + 2}: there is more text after"):
        read(whole + " junk")


@pytest.mark.parametrize(
    ("read", "text"),
    [
        (gk.parse_tensor, "float[2] w {1, x}"),
        (gk.parse_attribute, "value = float[2] w = {1, x}"),
        (gk.parse_attribute, "body = g () => () { junk }"),
        (gk.parse_node, "y, z = a.Op(x"),
    ],
)
def test_a_fault_inside_a_fragment_is_not_called_more_text(read, text):
    with pytest.raises(gk.LoadError) as caught:
        read(text)
    assert "more text" not in str(caught.value)
