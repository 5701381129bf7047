import numpy as np
import onnx
import pytest

import graphkit as gk
from tests.edit.patterns import names, operators
from tests.edit.random_edits import snapshot
from tests.support import assert_close, run_onnxruntime


def switched():
    g = gk.Graph()
    x, rate = g.input("x", "float[N]"), g.input("sr", "int64")
    x = x * g.input("gain", "float[N]") + g.initializer("bias", [1.0], overridable=True)
    g.output(g.if_(g.op.Equal(rate, 16000), lambda: x.sin(), lambda: x.cos()), "y")
    return gk.Model(g)


def test_frozen_inputs_leave_the_interface_and_can_be_folded():
    model, x = switched(), np.float32([1, 2])
    expected = run_onnxruntime(model, {"x": x, "sr": np.array(16000), "gain": x / 2})
    assert model.freeze({"sr": 16000, "gain": [0.5, 1]}) is model
    assert names(model.graph.inputs) == ["x", "bias"]
    assert model.graph["y"].shape == (2,)
    assert operators(model.optimize().check(portable=True).graph) == ["Mul", "Add", "Sin"]
    assert_close(run_onnxruntime(model, {"x": x}), expected)


@pytest.mark.parametrize("which", [None, "bias", ["bias"]])
def test_an_optional_input_keeps_its_default(which):
    model = switched().freeze(which)
    assert names(model.graph.inputs) == ["x", "sr", "gain"]
    assert model.graph["bias"].value.tolist() == [1]


def test_an_old_file_can_have_constants():
    model = gk.parse("""<ir_version: 3, opset_import: ["" : 7]>
        g (float[1] x, float[1] k) => (float[1] y, float[1] k) { y = Add(x, k) }""")
    onnx.checker.check_model(model.freeze({"k": 2}).to_proto(), full_check=True)
    assert run_onnxruntime(model, {"x": np.float32([1])}) == {"y": 3, "k": 2}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"srr": 1}, "no input 'srr'. Did you mean 'sr'"),
        ({"y": 1}, "no input 'y'"),
        ({"sr": 0.5}, "cannot hold"),
        ({"sr": [1, 2]}, r"not of shape \[2\]"),
        ({"x": [1, 2], "gain": [1, 2, 3]}, "Dimension 'N' is given as 2, but 3"),
        (["sr"], "has no default"),
        (3, "freeze takes"),
    ],
)
def test_a_bad_value_changes_nothing(values, message):
    model = switched()
    before = snapshot(model)
    with pytest.raises(gk.GraphError, match=message):
        model.freeze(values)
    assert snapshot(model) == before
