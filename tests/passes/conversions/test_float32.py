import numpy as np
import onnx
import pytest

import graphkit as gk
from tests.passes.conversions.test_float16 import MODELS
from tests.passes.oracle import op_types, parse, sample_feeds
from tests.support import assert_close, run_onnxruntime

pytestmark = pytest.mark.filterwarnings("ignore:.*(was converted|may lack)")


@pytest.mark.parametrize("keep_io", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_float16_is_undone(name, keep_io):
    model = parse(MODELS[name])
    feeds = sample_feeds(model)
    expected = run_onnxruntime(model, feeds)
    model.to_float16(keep_io=False).to_float32(keep_io)
    onnx.checker.check_model(model.to_proto(), full_check=True)
    dtype = np.float16 if keep_io else np.float32
    actual = run_onnxruntime(model, {name: x.astype(dtype) for name, x in feeds.items()})
    assert_close(actual, {name: y.astype(dtype) for name, y in expected.items()}, 5e-3)
    if not keep_io:
        assert "float16" not in onnx.printer.to_text(model.to_proto())
        casts = model.graph.find("Cast", subgraphs=True)
        assert all(cast.inputs[0].dtype != cast.outputs[0].dtype for cast in casts)


def test_bfloat16_in_sequences_and_in_the_attributes_of_calls():
    model = parse(
        """g (bfloat16[2] x, int64[2] n) => (seq(bfloat16[2]) y) {
            empty = SequenceEmpty<dtype = 16>()
            real = my.To<type = 16>(n)
            sum = Add(x, real)
            y = SequenceInsert(empty, sum) }
        <domain: "my", opset_import: ["": 22]>
        To <type> (v) => (u) { u = Cast<to: int = @type>(v) }"""
    )
    with pytest.raises(gk.GraphError, match="'y' has to stay"):
        model.to_float32(keep_io=True)
    feeds = {"x": np.float32([0.5, 1]), "n": np.int64([1001, 2])}
    assert run_onnxruntime(model.to_float32(), feeds)["y"][0].tolist() == [1001.5, 3]


def test_an_unknown_operator_keeps_its_types():
    model = parse(
        """g (float16[2] x) => (float16[2] y) <float16[2] b>
        { a = Relu(x)\n b = my.Op(a)\n y = Add(a, b) }"""
    )
    with pytest.warns(UserWarning, match="keep their types.*: Op"):
        model.to_float32().check()
    assert op_types(model) == "Relu Cast Op Cast Add"
    assert model.graph.find("Op")[0].inputs[0].dtype == np.float16
    assert model.graph.outputs[0].dtype == np.float32
