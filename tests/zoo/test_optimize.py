"""What optimize leaves of the zoo's float models. benchmarks/optimize.py runs the peers."""

import onnx
import pytest

import graphkit as gk
from benchmarks import zoo
from tests.support import assert_close, run_onnxruntime

PEERS_NODES = {
    "distilbert": 259, "distilbert-legacy": 367, "dinov2": 426, "mobilenet": 100,
    "swin-legacy": 551, "mobilevit-legacy": 365, "mobilevit": 332, "mobilevit-320": 332,
    "smollm": 2576, "smollm-fused": 339, "minilm-fused": 46, "minilm-resaved": 182,
    "mobilenet-resaved": 65, "silero": 88, "forest": 1, "boosting": 1, "svc": 2, "tfidf": 6,
}  # fmt: skip
"""The fewer of those that onnxslim 0.1.99 and onnxsim 0.8.1 leave, subgraphs included."""


@pytest.mark.parametrize("name", PEERS_NODES)
def test_no_more_nodes_than_the_peers_leave(name, tmp_path):
    (path, feeds), target = zoo.model(name), tmp_path / "model.onnx"
    model = gk.load(path)
    before = model.summary().parameter_bytes
    model.optimize().save(target)
    # The peers fold the Transpose of its tied table, and so store those 113 MB twice.
    spared = name == "smollm-fused"
    assert len(list(model.graph.all_nodes())) <= PEERS_NODES[name] + spared
    assert model.summary().parameter_bytes < 1.01 * before + 4096
    if all(node.schema.is_standard for node in model.graph.all_nodes()):
        onnx.checker.check_model(target, full_check=True)
    assert_close(run_onnxruntime(target, feeds), run_onnxruntime(path, feeds), 1e-4)
