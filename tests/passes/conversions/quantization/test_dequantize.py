import numpy as np
import onnx
import pytest
from onnxruntime import quantization as theirs

import graphkit as gk
from tests.passes.conversions.quantization.models import (
    MODES,
    network,
    normal,
    on_numpy,
    on_onnxruntime,
    operators,
    perceptron,
    snr,
)


@pytest.mark.parametrize("mode", MODES)
def test_only_the_rounding_of_weights_is_left(mode):
    model, sets = perceptron(21)
    wide = model.copy().quantize(mode, sets).dequantize()
    assert operators(wide).keys() <= operators(model).keys() | {"MatMul", "Add"}
    far = {"x": sets[0]["x"] * 100}
    assert snr(on_numpy(wide, far), on_numpy(model, far)) > (16 if mode == "int4" else 35)


class Reader(theirs.CalibrationDataReader):
    def __init__(self, sets):
        self.sets = iter(sets)

    def get_next(self):
        return next(self.sets, None)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
@pytest.mark.parametrize("per_channel", [False, True])
def test_files_from_onnxruntime(form, per_channel, tmp_path):
    """Its static files have no Relu or Clip, since their ranges imply them."""
    (model, sets), source, target = network(), tmp_path / "float.onnx", tmp_path / "narrow.onnx"
    model.optimize().save(source)
    if form == "dynamic":
        theirs.quantize_dynamic(source, target, per_channel=per_channel, reduce_range=True)
    else:
        theirs.quantize_static(
            source, target, Reader(sets), theirs.QuantFormat[form], per_channel=per_channel,
            reduce_range=True, activation_type=theirs.QuantType.QUInt8,
        )  # fmt: skip
    wide = gk.load(target).dequantize()
    assert not any("Linear" in name or "Integer" in name for name in operators(wide))
    assert snr(on_onnxruntime(wide, sets[0]), on_numpy(gk.load(target), sets[0])) > 30


def test_entries_of_a_table_with_one_scale():
    g, levels = gk.Graph(), np.arange(12, dtype=np.uint8).reshape(4, 3)
    entries = g.constant(levels).gather(g.input("ids", "int64[2]"))
    g.output(g.op.DequantizeLinear(entries, np.float32(0.5), np.uint8(2)), "y")
    model = gk.Model(g).dequantize()
    assert operators(model) == {"Gather": 1}
    np.testing.assert_equal(on_numpy(model, {"ids": [3, 0]}), (levels[[3, 0]] - 2.0) / 2)


def test_a_pair_with_different_scales_is_arithmetic_and_stays():
    g = gk.Graph()
    levels = g.op.QuantizeLinear(g.input("x", "float[8]"), np.float32(0.1), np.int8(0))
    g.output(g.op.DequantizeLinear(levels, np.float32(0.3), np.int8(0)), "y")
    model, feeds = gk.Model(g), {"x": normal(8)}
    expected = on_numpy(model, feeds)
    with pytest.warns(UserWarning, match="These stay.*1 QuantizeLinear, 1 DequantizeLinear"):
        model.dequantize()
    np.testing.assert_equal(on_numpy(model, feeds), expected)
    onnx.checker.check_model(model.to_proto(), full_check=True)


def test_a_float_model_warns():
    with pytest.warns(UserWarning, match="Nothing was dequantised"):
        perceptron()[0].dequantize()
