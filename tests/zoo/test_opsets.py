import onnx
import pytest

import graphkit as gk
from benchmarks import zoo
from tests.support import assert_close, run_onnxruntime

MODELS = [
    "distilbert", "distilbert-legacy", "dinov2", "mobilenet", "mobilevit", "mobilevit-legacy",
    "smollm", "swin-legacy",
]  # fmt: skip


@pytest.mark.parametrize("name", MODELS)
def test_results_are_kept_down_and_up(name, tmp_path):
    path, feeds = zoo.model(name)
    expected = run_onnxruntime(path, feeds)
    saved = tmp_path / "converted.onnx"
    for versions in ([21], [13, 11]):
        model = gk.load(path)
        for version in versions:
            model.convert_opset(version).save(saved)
            onnx.checker.check_model(saved, full_check=True)
            assert_close(run_onnxruntime(saved, feeds), expected)
    saved.unlink()
