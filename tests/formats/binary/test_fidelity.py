"""Loading and saving loses nothing, and an edit changes only what it touches."""

import io
import os
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import graphkit as gk
from benchmarks.workloads import LIGHT, NAMES, workload
from graphkit import formats
from graphkit.ir.core import mutations
from tests.formats import samples
from tests.support import ROOT, node_cases, run_onnxruntime


def saved(model):
    file = io.BytesIO()
    model.save(file, check=False)
    return file.getvalue()


def assert_round_trip(proto, label=None):
    encoded = proto.SerializeToString()
    assert saved(gk.load(encoded)) == encoded, label


def test_every_node_test_round_trips_byte_for_byte():
    assert len(node_cases()) > 1000
    for case in node_cases():
        assert_round_trip(case.model, case.name)


@pytest.mark.parametrize("path", sorted(LIGHT.glob("*.onnx")), ids=lambda path: path.stem)
def test_light_models_round_trip(path):
    assert gk.load(path).check().to_proto() == onnx.load(path)


@pytest.mark.parametrize("name", [name for name in NAMES if name != "minilm-batch"])
def test_workloads_round_trip_byte_for_byte(name):
    path, _ = workload(name)
    is_same = saved(gk.load(path)) == path.read_bytes()
    assert is_same


def test_every_field_survives_checking_and_copying(tmp_path):
    proto = samples.everything()
    model = gk.load(proto)
    assert proto == samples.everything()
    model.copy().save(tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").read_bytes() == proto.SerializeToString()


def test_every_field_survives_pickling():
    proto = samples.everything()
    assert pickle.loads(pickle.dumps(gk.load(proto))).to_proto() == proto


def test_fields_from_a_newer_onnx_survive():
    proto = samples.everything()
    graph = proto.graph
    constant = graph.node[3].attribute[0]
    messages = [proto, graph, graph.node[1], constant, constant.t, graph.input[0].type]
    for message in (*messages, graph.initializer[0], graph.output[0], proto.functions[0]):
        message.MergeFromString(b"\xa2\x06\x03new")
    graph.value_info[0].type.tensor_type.elem_type = 99
    assert_round_trip(proto)


def test_text_that_is_not_utf8_survives():
    proto = samples.everything()
    proto.graph.node[0].name = "caf?"
    encoded = proto.SerializeToString().replace(b"caf?", b"caf\xe9").replace(b"About", b"Ab\xf6ut")
    assert saved(gk.load(encoded).check()) == encoded


def test_attributes_from_other_writers_survive():
    proto = onnx.parser.parse_model(samples.RELU)
    node = proto.graph.node[0]
    node.attribute.add(name="zero_left_out", type=onnx.AttributeProto.INT)
    node.attribute.add(name="kind_left_out", floats=[1.5])
    node.attribute.add(name="binary", type=onnx.AttributeProto.STRING, s=b"\xff\0")
    attrs = gk.load(proto).graph.nodes[0].attrs
    assert dict(attrs) == {"zero_left_out": 0, "kind_left_out": [1.5], "binary": b"\xff\0"}
    assert_round_trip(proto)


@pytest.mark.parametrize("count", [0, 5, 20001])
@pytest.mark.parametrize("code", samples.DTYPE_CODES, ids=TensorProto.DataType.Name)
def test_each_element_type_keeps_its_values_and_storage_form(code, count):
    array = samples.array_of(code, count)
    raw = numpy_helper.from_array(array, "raw")
    proto = samples.holding(raw, samples.typed_tensor(array, "typed"))
    model = gk.load(proto.SerializeToString())
    model.graph.initializer("built", array)
    for value in model.graph.initializers:
        assert value.value.dtype == array.dtype
        assert value.value.flags.aligned
        assert np.array_equal(value.value, array)
    *loaded, built = model.to_proto().graph.initializer
    assert loaded == list(proto.graph.initializer)
    assert (built.raw_data, built.string_data) == (raw.raw_data, raw.string_data)


def test_arrays_in_any_memory_layout_save_in_order():
    graph = gk.Graph()
    array = np.arange(600, dtype=">f4").reshape(20, 30).T
    graph.output(graph.initializer("w", array))
    (tensor,) = gk.Model(graph).to_proto().graph.initializer
    np.testing.assert_array_equal(numpy_helper.to_array(tensor), array)


def test_equal_looking_attributes_stay_distinct():
    graph = gk.Graph(opset=[gk.Opset("", 21), gk.Opset("my", 1)])
    for index, value in enumerate([0, 0.0, -0.0, [1], [1.0], "0"]):
        graph.add_node(gk.Node("Op", [], [f"y{index}"], domain="my", attrs={"a": value}))
    nodes = gk.Model(graph).to_proto().graph.node
    written = [repr(helper.get_attribute_value(node.attribute[0])) for node in nodes]
    assert written == ["0", "0.0", "-0.0", "[1]", "[1.0]", "b'0'"]


def test_the_same_input_gives_the_same_bytes_in_every_process(tmp_path):
    onnx.save(samples.everything(), tmp_path / "in.onnx")
    script = (
        "import sys, graphkit as gk; m = gk.load(sys.argv[1]); "
        "m.graph['b'].insert_after(lambda v: v * 2 + 1); m.save(sys.argv[2])"
    )
    for seed in "12":
        command = [sys.executable, "-c", script, tmp_path / "in.onnx", tmp_path / f"{seed}.onnx"]
        subprocess.run(command, env={**os.environ, "PYTHONHASHSEED": seed}, cwd=ROOT, check=True)
    assert (tmp_path / "1.onnx").read_bytes() == (tmp_path / "2.onnx").read_bytes()


def test_loading_infers_nothing_and_decodes_no_weight():
    model = gk.load(samples.everything())
    assert all(node._stale for node in model.graph.nodes)
    assert model.graph["w"].initializer._array is None


def test_overwriting_the_file_does_not_reach_an_open_model(tmp_path):
    samples.layers(1).save(tmp_path / "m.onnx")
    model = gk.load(tmp_path / "m.onnx")
    (tmp_path / "m.onnx").write_bytes(b"")
    assert (model.graph["w1"].value == 2).all()


# Edits


def test_renames_reach_annotations_devices_and_training_info():
    model = gk.load(samples.everything())
    for name in ("x", "a", "w", "scale"):
        model.graph[name].rename(name.upper())
    proto = model.to_proto()
    (annotation,) = proto.graph.quantization_annotation
    assert annotation.tensor_name == "A"
    assert annotation.quant_parameter_tensor_names[0].value == "SCALE"
    assert proto.graph.node[0].device_configurations[0].sharding_spec[0].tensor_name == "X"
    assert proto.training_info[0].update_binding[0].key == "W"
    assert proto.training_info[0].algorithm.node[0].input == ["W"]
    assert [value.name for value in formats.values_named_by_extras(model)] == ["W", "SCALE"]


def test_optimising_keeps_unknown_operators_and_what_annotations_name():
    proto = gk.load(samples.everything()).optimize().check().to_proto()
    assert ("com.microsoft", "Gelu") in [(node.domain, node.op_type) for node in proto.graph.node]
    assert {"w", "scale"} <= {tensor.name for tensor in proto.graph.initializer}
    assert proto.training_info == samples.everything().training_info


def test_a_removed_value_loses_its_annotation():
    model = gk.load(samples.everything())
    model.graph.node("add").bypass()
    assert not model.to_proto().graph.quantization_annotation


def test_a_changed_shape_keeps_its_denotations():
    model = gk.load(samples.everything())
    model.graph["x"].declared_type = "float[8,3]"
    type_ = model.to_proto().graph.input[0].type
    batch = type_.tensor_type.shape.dim[0]
    assert (type_.denotation, batch.denotation, batch.dim_value) == ("IMAGE", "DATA_BATCH", 8)


def test_new_contents_keep_an_initializers_doc_and_metadata():
    model = gk.load(samples.everything())
    weight = model.graph["w"]
    weight.value = np.float32([7, 8, 9])
    tensor = model.to_proto().graph.initializer[0]
    assert tensor.doc_string == weight.doc == "About part 6."
    assert tensor.metadata_props[0].value == "part 6"
    assert numpy_helper.to_array(tensor).tolist() == [7, 8, 9]


def test_an_operator_of_a_newer_opset_survives_an_edit():
    text = '<ir_version: 99, opset_import: ["" : 999]> g (float[2] x) => (float[2] y) {'
    model = gk.parse(text + "y = FromTheFuture <a = 1> (x) }")
    model.graph["x"].rename("z")
    proto = model.optimize().check().to_proto()
    assert (proto.ir_version, proto.opset_import[0].version) == (99, 999)
    assert (proto.graph.node[0].op_type, proto.graph.node[0].input) == ("FromTheFuture", ["z"])


def test_an_inner_value_that_hides_an_outer_one_is_saved_under_another_name():
    model = gk.parse(
        samples.HEADER
        + """g (bool c, float[1] x) => (float[1] y) {
          y = If (c) <then_branch = t () => (r) <float[1] k = {10}> { r = Sub (x, k) },
                      else_branch = e () => (s) { s = Neg (x) }>
        }"""
    )
    branch = model.graph.nodes[0].subgraphs[0]
    mutations.set_name(branch["k"], "x")
    assert run_onnxruntime(model, {"c": np.array(True), "x": np.float32([1])})["y"] == [-9]


# Broken models

BROKEN = {
    "nothing defines": "y = Add (x, missing)",
    "defined twice": "t = Neg (x) t = Abs (t) y = Relu (t)",
    "cycle": "a = Neg (y) y = Relu (a)",
    "form a cycle": "y = Add (x, y)",
}


@pytest.mark.parametrize("problem", BROKEN)
def test_a_broken_model_loads_and_saves_unchecked(problem):
    text = samples.RELU.replace("y = Relu (x)", BROKEN[problem])
    assert_round_trip(onnx.parser.parse_model(text))
    with pytest.raises(gk.GraphError, match=problem):
        gk.parse(text).check()


def test_a_name_defined_twice_can_be_repaired():
    model = gk.parse(samples.RELU.replace("y = Relu (x)", BROKEN["defined twice"]))
    model.graph.nodes[1].outputs[0].rename("u")
    assert model.check().to_proto().graph.node[2].input == ["u"]


@pytest.mark.parametrize(
    ("problem", "functions"),
    [("recursive", ["q = local.f (p)"]), ("twice", ["q = Neg (p)", "q = Abs (p)"])],
)
def test_recursive_and_repeated_functions_are_graph_errors(problem, functions):
    opsets = 'opset_import: ["" : 21, "local" : 1]'
    text = f"<ir_version: 10, {opsets}> g (float x) => (float y) {{ y = local.f (x) }}"
    text += "".join(f'<domain: "local", {opsets}> f (p) => (q) {{ {body} }}' for body in functions)
    assert_round_trip(onnx.parser.parse_model(text))
    with pytest.raises(gk.GraphError, match=problem):
        gk.parse(text).check()


def test_unsorted_nodes_are_saved_in_order_even_when_only_a_branch_reads_them():
    model = gk.parse(
        samples.HEADER
        + """g (bool c, float x) => (float y) {
          y = If (c) <then_branch = t () => (b) {}, else_branch = e () => (s) { s = Neg (x) }>
          b = Abs (a)
          a = Neg (x)
        }"""
    )
    assert [node.op_type for node in model.to_proto().graph.node] == ["Neg", "Abs", "If"]


def test_stale_value_info_warns_and_is_kept():
    text = (
        samples.HEADER + "g (float[2] x) => (float[2] y) <float[7] t> { t = Neg (x) y = Abs (t) }"
    )
    with pytest.warns(UserWarning, match="declared"):
        model = gk.parse(text).check()
    assert model.to_proto() == onnx.parser.parse_model(text)


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("stated", [False, True])
@pytest.mark.parametrize("positions", [[1, 4], [[0, 1], [1, 1]]])
def test_sparse_indices_with_no_type_are_int64(positions, stated, raw, tmp_path):
    positions = np.array(positions, np.int64)
    contents = positions.tobytes() if raw else positions.ravel()
    indices = onnx.helper.make_tensor("", onnx.TensorProto.INT64, positions.shape, contents, raw)
    indices.ClearField("data_type")
    if stated:
        indices.data_type = onnx.TensorProto.UNDEFINED
    proto = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 22]>
        g () => (float[2,3] y) { c = Constant() y = Add(w, c) }""")
    values = onnx.numpy_helper.from_array(np.float32([5, 7]), "w")
    sparse = onnx.helper.make_sparse_tensor(values, indices, [2, 3])
    proto.graph.sparse_initializer.append(sparse)
    proto.graph.node[0].attribute.append(onnx.helper.make_attribute("sparse_value", sparse))
    model = gk.load(proto.SerializeToString())
    assert model.into_session(providers=["numpy"]).run({})["y"].tolist() == [[0, 10, 0], [0, 14, 0]]
    for name in ("m.onnx", "m.json"):
        model.save(tmp_path / name)
        assert gk.load(tmp_path / name).to_proto() == proto
