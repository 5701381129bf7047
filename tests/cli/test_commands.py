import re
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphkit as gk
from graphkit.providers.opencl.tuning import Tuning
from tests.support import ROOT, require_opencl, require_program

A, B = np.full((2, 32), 5, np.float32), np.ones((2, 32), np.float32)


def test_the_manuals_commands_work(cli):
    require_program("dot")
    page = (ROOT / "docs" / "cli.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    lines = re.findall(r"^\$ graphkit (.*)", page, re.MULTILINE)
    assert len(lines) > 10
    for line in lines:
        assert cli(line).code == 0, line
        assert isinstance(cli(f"{line} --json").data, dict), line


def test_help_and_version(cli):
    names = "devices info check run bench tune optimize extract convert diff compare draw"
    for name in names.split():
        assert f"\n  {name} " in cli("").out
        assert "--json" in cli(f"{name} --help").out
    assert cli("--version").out.startswith("graphkit ")


def test_info_counts_flops_once_sizes_are_given(cli):
    assert "--dim N=SIZE" in cli("info m.onnx").out
    for sizes in ("--dim N=3", "--shape a=3,32"):
        data = cli(f"info m.onnx {sizes} --json").data
        assert data["flops_by_operator"]["MatMul"] == 2 * 3 * 32 * 32
        assert data["outputs"] == {"y": "float[3,32]"}


def test_check_answers_no_for_a_fault(cli):
    model = onnx.load("m.onnx")
    model.graph.node[0].input[0] = "nowhere"
    onnx.save(model, "broken.onnx")
    assert cli("check m.onnx").code == 0
    outcome = cli("check broken.onnx --json")
    assert outcome.code == 1
    assert "nowhere" in outcome.data["error"]
    assert cli("info broken.onnx").code == cli("draw broken.onnx -o b.dot").code == 0


@pytest.mark.parametrize(
    "feeds",
    ["one.npy two.npy", "b=two.npy a=one.npy", "b.npy one.npy", "both.npz", "named_b.pb plain.pb"],
)
def test_feeds_reach_their_inputs(cli, feeds):
    for name, array in {"one": A, "two": B, "b": B}.items():
        np.save(name, array)
    np.savez("both", b=B, a=A)
    onnx.save_tensor(onnx.numpy_helper.from_array(B, "b"), "named_b.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(A), "plain.pb")
    assert cli(f"run m.onnx {feeds} -o y.npy --json").data["generated"] == {}
    np.testing.assert_array_equal(np.load("y.npy"), 2 * A - B)


def test_missing_feeds_are_generated_to_match_and_seeded(cli):
    np.save("a", np.ones((5, 32), np.float32))
    assert cli("run m.onnx a.npy --json").data["generated"] == {"b": "float[5,32]"}
    first, again, other = (cli(f"run m.onnx -d N=4 -q --seed {n}").out for n in (1, 1, 2))
    assert first == again != other


def test_run_shows_placement_and_slowest_nodes(cli, provider):
    data = cli(f"run m.onnx -p {provider} --placement --slowest 9 --fetch shifted --json").data
    assert list(data["outputs"]) == ["shifted"]
    assert data["placement"]["dense"] == provider
    assert {kernel["provider"] for kernel in data["slowest"]} == {provider}
    assert any("MatMul" in kernel["operators"] for kernel in data["slowest"])


def test_results_of_every_type_are_shown_and_tensors_saved_unpickled(cli):
    g = gk.Graph()
    x = g.input("x", "float[2]")
    g.output(x.cast("bfloat16"), "file")
    g.output(g.constant(np.array(["a", "b"], object)), "words")
    g.output(x / 0, "endless")
    g.output(g.op.SequenceConstruct(x, x), "list")
    gk.Model(g).save("kinds.onnx")
    outputs = cli("run kinds.onnx --json").data["outputs"]
    assert outputs["endless"]["values"] == [None, None]
    assert outputs["list"] == {"type": "sequence", "length": 2}
    assert "not a tensor" in cli("run kinds.onnx -o all.npz").err
    assert cli("run kinds.onnx --fetch file --fetch words -o some.npz").code == 0
    with np.load("some.npz") as saved:
        assert (saved["file"].dtype, saved["words"].tolist()) == (np.float32, ["a", "b"])


def test_bench_reports_ordered_figures(cli):
    data = cli("bench m.onnx --runs 5 --json").data
    assert data["runs"] == 5
    assert 0 < data["min_ms"] <= data["median_ms"] <= data["p90_ms"] <= data["max_ms"]


def test_devices(cli, monkeypatch):
    require_opencl()
    assert cli("devices --json").data["devices"][0]["name"] == gk.devices()[0].name
    assert cli("devices").code == 0
    monkeypatch.setattr(gk, "devices", list)
    assert cli("devices").code == 1


def test_tune_passes_the_device_on_and_reports_the_choices(cli, monkeypatch):
    def tune(device, progress):
        progress(1, 1)
        info = gk.DeviceInfo(device, "Chip", "Platform", "gpu", "1", 8, 1024, True)
        return Tuning(info, {"rows": 6}, {"matmul": 1.25}, Path("kept.json"))

    monkeypatch.setitem(vars(gk), "tune", tune)
    assert cli("tune --device 3 --json").data["device"]["index"] == 3
    assert re.search("Chip.*rows=6.*1.25.*kept.json", cli("tune").out, re.DOTALL)


def test_optimize_and_diff(cli):
    assert "4 -> 3 nodes" in cli("optimize m.onnx -o o.onnx --pass no_ops").out
    outcome = cli("diff m.onnx o.onnx --json")
    assert outcome.code == 1
    assert "removed" in [change["kind"] for change in outcome.data["changes"]]
    assert cli("diff m.onnx m.onnx").code == cli("compare m.onnx o.onnx -d N=3").code == 0


def test_compare_names_the_culprit(cli):
    model = gk.load("m.onnx")
    model.graph.node("shift").op_type = "Add"
    model.save("wrong.onnx")
    outcome = cli("compare m.onnx wrong.onnx --json")
    assert (outcome.code, outcome.data["first_divergence"]) == (1, "shift")
    assert cli("compare m.onnx wrong.onnx --atol 100").code == 0


def test_extract(cli):
    cli("extract m.onnx --from shifted -o tail.onnx")
    assert [node.op_type for node in gk.load("tail.onnx").graph.nodes] == ["Relu"]


def test_convert_applies_every_option(cli):
    assert cli("convert m.onnx -o c.json --opset 21 --batch 4 --float16-io --verify").code == 0
    model = gk.load("c.json")
    assert (model.opset, str(model.graph.outputs[0].type)) == (21, "float16[4,32]")


@pytest.mark.parametrize(("option", "op_type"), [("", "Erf"), ("--opset 20", "Gelu")])
def test_convert_to_standard_operators(cli, option, op_type):
    g = gk.Graph(opset=17)
    g.output(g.op.BiasGelu(g.input("x", "float[N,2]"), np.ones(2, np.float32)), "y")
    gk.Model(g).save("fused.onnx")
    assert cli(f"convert fused.onnx -o plain.onnx --standard --verify {option}").code == 0
    model = gk.load("plain.onnx")
    assert model.graph.find(op_type)
    assert [opset.domain for opset in model.opsets] == [""]


@pytest.mark.parametrize("option", ["", "--external-data"])
def test_python_source_rebuilds_the_model(cli, option):
    cli(f"convert m.onnx -o source.py {option}")
    assert not gk.diff(gk.load("m.onnx"), runpy.run_path("source.py")["build"]())
    assert Path("source.weights.npz").exists() == bool(option)


def test_verifying_takes_feeds_and_a_backend(cli):
    ort = "--backend onnxruntime.backend"
    outcome = cli(f"compare m.onnx m.onnx --backend graphkit {ort} --json")
    assert (outcome.code, outcome.data["cosine"]) == (0, {"y": pytest.approx(1)})
    np.save("a", np.full((1, 32), 1e5, np.float32))
    assert cli(f"optimize m.onnx -o o.onnx --feed a.npy {ort}").code == 0
    assert cli("convert m.onnx -o h.onnx --float16-io --verify").code == 0
    assert "undone" in cli("convert m.onnx -o h.onnx --float16-io --feed a.npy").err
    assert cli("compare m.onnx m.onnx --backend no.such").code == 2


def test_convert_repairs_sizes_or_says_that_it_did_not(cli):
    g = gk.Graph()
    x = g.input("x", "float[1,4,4]")
    g.output(x.reshape([1, 16]) - x.reduce_max(keepdims=False), "y")
    gk.Model(g).save("fixed.onnx")
    assert cli("convert fixed.onnx -o open.onnx --shape x=N,H,W --loop --verify").code == 0
    assert gk.load("open.onnx").graph.outputs[0].shape == ("N", "H*W")
    assert cli("convert fixed.onnx -o loop.onnx --loop").code == 2
    flat = cli("convert fixed.onnx -o flat.onnx --shape x=16")
    assert flat.code == 0
    assert "only declared" in flat.err
    assert cli("convert fixed.onnx -o proved.onnx --shape x=16 --verify").code == 3
