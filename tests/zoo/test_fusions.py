"""What the optimiser fuses in exported transformers, held to ONNX Runtime."""

from collections import Counter

import pytest

import graphkit as gk
from benchmarks import zoo
from tests.support import assert_close
from tests.zoo.test_decoders import runner

FUSED = ("Attention", "RotaryEmbedding", "RMSNormalization", "Softmax")


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("smollm", [30, 60, 61, 0]),
        ("distilbert", [6, 0, 0, 0]),
        ("distilbert-legacy", [6, 0, 0, 0]),
        ("dinov2", [12, 0, 0, 0]),
    ],
)
def test_at_opset_23(name, counts, tmp_path):
    path, feeds = zoo.model(name)
    model = gk.load(path).convert_opset(23).optimize()
    found = Counter(node.op_type for node in model.graph.nodes)
    assert [found[op_type] for op_type in FUSED] == counts
    model.save(tmp_path / "model.onnx")
    original, fused = runner(path), runner(tmp_path / "model.onnx")
    assert_close(fused(feeds), original(feeds), 1e-4)
    if name == "smollm":
        tokens, expected, _ = zoo.generate(original, name, 4)
        actual = zoo.generate(fused, name, 4, forced=tokens)[1]
        assert_close({"logits": actual}, {"logits": expected}, 1e-4)
