"""With their declared shapes removed, exported models' sizes are all stated, and all true."""

import numpy as np
import onnx
import onnxruntime
import pytest

import graphkit as gk
from benchmarks import workloads, zoo
from graphkit.types import dims

TEXT = [(1, 1), (3, 7), (2, 2)]
SIZES = {
    "minilm": [{"batch_size": batch, "sequence_length": length} for batch, length in TEXT],
    "distilbert-legacy": [{"batch": batch, "seq": length} for batch, length in TEXT],
    "distilbert": [{"s41": 2}, {"s41": 9}],
    "mobilevit-legacy": [{}],
    "smollm": [
        {"batch": batch, "seq": new, "past": past, "total": past + new}
        for batch, new, past in [(1, 1, 0), (2, 5, 0), (1, 1, 4), (2, 3, 2)]
    ],
    "piper": [{"batch_size": 1, "phonemes": length} for length in (1, 3, 12)],
}


def stripped(path):
    proto = onnx.load(path)
    del proto.graph.value_info[:]
    for output in proto.graph.output:
        output.type.tensor_type.ClearField("shape")
    return proto


@pytest.mark.parametrize("name", SIZES)
def test_sizes_are_stated_and_true(name):
    path, feeds = (workloads.workload if name in ("minilm", "piper") else zoo.model)(name)
    proto = stripped(path)
    graph = gk.load(proto).graph
    inputs = {value.name: value.shape for value in graph.inputs}
    shapes = {value.name: value.shape for node in graph.nodes for value in node.outputs}
    del graph
    known = [shape for shape in shapes.values() if shape is not None and None not in shape]
    # The length of piper's speech depends on data.
    assert len(known) >= (0.8 if name == "piper" else 0.99) * len(shapes)

    del proto.graph.output[:]
    for value in shapes:
        proto.graph.node.append(onnx.helper.make_node("Shape", [value], [f"shape of {value}"]))
        proto.graph.output.add(name=f"shape of {value}")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    for sizes in SIZES[name]:
        fed = {
            value: np.resize(feeds[value], [dims.evaluate(dim, sizes) for dim in shape])
            for value, shape in inputs.items()
        }
        for (value, stated), actual in zip(shapes.items(), session.run(None, fed), strict=True):
            for dim, size in () if stated is None else zip(stated, actual, strict=True):
                assert dim is None or eval(str(dim), dict(sizes)) == size, (value, stated, sizes)
