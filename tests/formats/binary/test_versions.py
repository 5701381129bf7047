"""The IR version and the types that a saved model states."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import graphkit as gk
from tests.formats import samples

OLD = """<ir_version: 3, opset_import: ["" : 8]>
g (float[2] w = {1, 2}, float[2] x) => (float[2] y) { y = Add (x, w) }"""


def built(opset):
    graph = gk.Graph(opset=opset)
    graph.output(graph.input("x", "float[N,2]").relu(), "y")
    return gk.Model(graph)


@pytest.mark.parametrize(("opset", "version"), [(7, 4), (11, 6), (13, 7), (18, 8), (22, 10)])
def test_a_new_model_gets_the_lowest_version_for_its_opset(opset, version):
    model = built(opset).check(portable=True)
    assert model.ir_version == model.to_proto().ir_version == version


@pytest.mark.parametrize(
    ("edit", "version"),
    [
        (lambda model: model.graph.nodes[0].metadata.update(key="value"), 10),
        (lambda model: model.graph.initializer("w", np.zeros(2, ml_dtypes.int4)), 10),
        (lambda model: model.graph.initializer("w", gk.SparseTensor([1.0], [0], [2])), 6),
        (lambda model: model.graph.input("o", "seq(optional(float))"), 8),
        (lambda model: model.add_function(gk.Function("f", attrs={"a": 1.0})), 9),
        (lambda model: model.metadata.update(key="value"), 4),
    ],
)
def test_contents_raise_the_version_of_new_and_loaded_models(edit, version):
    for model in (built(9), gk.load(built(9).to_proto())):
        edit(model)
        assert model.to_proto().ir_version == version


def test_a_loaded_model_keeps_a_version_that_was_too_low_already():
    model = gk.parse(samples.RELU.replace("ir_version: 10", "ir_version: 7"))
    model.graph["y"].insert_after(lambda value: value + 1)
    assert model.ir_version == 7


def test_a_stated_version_is_written():
    model = built(21)
    model.ir_version = 8
    assert model.to_proto().ir_version == 8


def test_a_missing_version_is_supplied():
    assert gk.parse(samples.RELU.replace("ir_version: 10,", "")).to_proto().ir_version == 10


def test_below_version_4_initializers_are_constants_listed_as_inputs():
    model = gk.parse(OLD)
    assert [value.name for value in model.graph.inputs] == ["x"]
    assert model.graph["w"].value.tolist() == [1, 2]
    model.graph["y"].insert_after(lambda y: y * model.graph.initializer("k", np.float32([3, 4])))
    proto = model.check(portable=True).to_proto()
    assert (proto.ir_version, [info.name for info in proto.graph.input]) == (3, ["w", "x", "k"])


def test_lowering_the_version_below_4_lists_the_initializers():
    model = gk.load(samples.layers(1, 2).to_proto())
    model.ir_version = 3
    assert [info.name for info in model.to_proto().graph.input] == ["x", "w0", "w1"]


def test_constants_stay_constants_when_the_version_rises():
    model = gk.parse(OLD)
    model.graph.initializer("k", np.float32(1), overridable=True)
    proto = model.to_proto()
    assert (proto.ir_version, [info.name for info in proto.graph.input]) == (4, ["x", "k"])


def test_a_new_graph_is_named_and_its_outputs_typed():
    graph = built(21).to_proto().graph
    assert graph.name == "main"
    assert graph.output[0].type == graph.input[0].type
    assert not graph.value_info


def test_the_portable_check_adds_onnxs_rules():
    model = gk.parse(samples.HEADER + "g (float[] x) => (float[] y) { y = Relu (x) }").check()
    with pytest.raises(gk.GraphError, match="onnx's checker.*shape"):
        model.check(portable=True)


def test_the_portable_check_refuses_calls_that_would_never_end():
    opsets = 'opset_import: ["" : 21, "l" : 1]'
    bodies = [f"c = l.f{level + 1} (a) b = l.f{level + 1} (c)" for level in range(40)]
    text = f"<ir_version: 10, {opsets}> g (float x) => (float y) {{ y = l.f0 (x) }}"
    for level, body in enumerate([*bodies, "b = Neg (a)"]):
        text += f'<domain: "l", {opsets}> f{level} (a) => (b) {{ {body} }}'
    with pytest.raises(gk.GraphError, match="expand to more"):
        gk.parse(text).check(portable=True)
    gk.parse(text.replace("y = l.f0", "y = l.f35")).check(portable=True)


def test_the_portable_check_takes_large_weights_on_trust():
    onnx.checker.check_model(samples.layers(1).check(portable=True).to_proto(), full_check=True)


def test_device_configurations_keep_their_ir_version_at_an_older_opset():
    proto = built(22).to_proto()
    proto.ir_version = 11
    proto.configuration.add(name="pair", num_devices=2)
    proto.graph.node[0].device_configurations.add(configuration_id="pair")
    assert gk.load(proto).convert_opset(13).to_proto().ir_version == 11
