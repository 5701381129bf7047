"""Quantised files, held to those of ONNX Runtime's quantisers in noise and size."""

import pytest

import graphkit as gk
from benchmarks import quantize, zoo
from tests.support import assert_close, run_onnxruntime


@pytest.mark.parametrize("mode", quantize.CASES)
def test_no_noisier_and_at_most_a_tenth_larger(mode):
    assert [row for row in quantize.measure(mode) if row.ratio > row.target] == []


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "name",
    [
        "mobilenet-dynamic",
        "mobilenet-qdq",
        "mobilenet-qoperator",
        "minilm-4bit",
        "minilm-fused-int8",
    ],
)
def test_dequantize_takes_onnxruntimes_files(name):
    path, feeds = zoo.model(name)
    model = gk.load(path).dequantize()
    assert all(node.schema.is_standard for node in model.graph.all_nodes())
    assert_close(run_onnxruntime(model, feeds), run_onnxruntime(path, feeds), 6e-2)
