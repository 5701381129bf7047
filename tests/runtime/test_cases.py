import pytest

import graphkit as gk
from tests.support import assert_close, cases, placed_on, run_onnxruntime


@pytest.mark.parametrize("name", cases())
def test_a_case_holds_on_each_provider(name, provider):
    path, runs = cases()[name]
    session = gk.Session(path, providers=[provider])
    for feeds, expected in runs:
        assert_close(session.run(feeds), expected, 1e-6)
        assert placed_on(session) == {provider}


@pytest.mark.parametrize("name", cases())
def test_a_case_holds_in_onnxruntime_after_saving(name, tmp_path):
    path, runs = cases()[name]
    gk.load(path).save(tmp_path / "model.onnx")
    for feeds, expected in runs:
        assert_close(run_onnxruntime(tmp_path / "model.onnx", feeds), expected, 1e-6)
