import numpy as np
import pytest
from safetensors.numpy import save_file

import graphkit as gk
from tests.edit.patterns import names
from tests.support import assert_close, run_onnxruntime, run_stages

FEEDS = {"a": np.ones((2, 32), np.float32), "b": np.full((2, 32), 0.5, np.float32)}


@pytest.mark.parametrize("how", ["--stages 2", "--at shifted"])
def test_split(cli, how):
    files = [
        stage["output"] for stage in cli(f"split m.onnx -o s.onnx {how} --json").data["stages"]
    ]
    assert files == ["s.0.onnx", "s.1.onnx"]
    assert_close(run_stages(files, FEEDS), run_onnxruntime("m.onnx", FEEDS))


def test_convert_changes_the_interface(cli):
    np.save("half.npy", FEEDS["b"])
    line = "--freeze b=half.npy --add-output shifted --rename a=y --rename y=a --verify"
    assert cli(f"convert m.onnx -o n.onnx {line}").code == 0
    graph = gk.load("n.onnx").graph
    assert (names(graph.inputs), names(graph.outputs)) == (["y"], ["a", "shifted"])
    assert (run_onnxruntime("n.onnx", {"y": FEEDS["a"]})["a"] == 1.5).all()
    assert cli(f"convert m.onnx -o n.onnx --freeze 'a={[[1] * 32]}'").code == 0
    assert [value.shape for value in gk.load("n.onnx").graph.inputs] == [(1, 32)]


def test_convert_loads_weights(cli):
    base = gk.load("m.onnx").weights["w"]
    save_file({"dense.weight": base}, "base.safetensors")
    save_file({"dense.weight": base * 2}, "tuned.safetensors")
    assert (
        cli("convert m.onnx -o n.onnx --weights tuned.safetensors --like base.safetensors").code
        == 0
    )
    np.testing.assert_array_equal(gk.load("n.onnx").weights["w"], base * 2)


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("split m.onnx -o n.onnx", 2, "either --stages or --at"),
        ("split m.onnx -o n.onnx --stages 50", 3, "stages at most"),
        ("convert m.onnx -o n.onnx --rename a", 2, "OLD=NEW"),
        ("convert m.onnx -o n.onnx --rename a=b", 3, "already taken"),
        ("convert m.onnx -o n.onnx --freeze a=one", 2, "neither JSON"),
        ("convert m.onnx -o n.onnx --freeze a={}", 3, "dict"),
        ("convert m.onnx -o n.onnx --add-output shiftd", 3, "Did you mean 'shifted'"),
        ("convert m.onnx -o n.onnx --like m.onnx", 2, "goes with --weights"),
        ("convert m.onnx -o n.onnx --weights m.onnx", 3, "as safetensors"),
    ],
)
def test_a_bad_request_writes_nothing(cli, tmp_path, line, code, message):
    outcome = cli(line)
    assert (outcome.code, message in outcome.err) == (code, True), outcome.err
    assert [file.name for file in tmp_path.iterdir()] == ["m.onnx"]
