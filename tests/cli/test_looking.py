import os
import signal
import tempfile
import threading

import numpy as np
import pytest

import graphkit as gk


@pytest.fixture(autouse=True)
def scoped(cli):
    g = gk.Graph()
    x = g.input("x", "float[2,4]")
    for index, name in enumerate(["w\x1b[31m\n", "w1"]):
        with g.scope(f"net/layer.{index}"):
            weight = g.op.Transpose(g.initializer(name, np.ones((4, 4), np.float32)))
            with g.scope("dense"):
                x = (x @ weight).rename(f"product{index}")
            x = x.relu().rename(f"h{index}")
    g.output(x)
    gk.Model(g).save("s.onnx")


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        ("--op Relu", ["/net/layer.0/Relu", "/net/layer.1/Relu"]),
        ("--scope layer.1 --op MatMul,Relu", ["/net/layer.1/dense/MatMul", "/net/layer.1/Relu"]),
        ("--name '*0/dense*'", ["/net/layer.0/dense/MatMul"]),
        ("--values --scope dense", ["product0", "product1"]),
        ("--values --name '[xh]*'", ["x", "h0", "h1"]),
        ("--weights --scope layer.1/dense", ["w1"]),
        ("--weights --op Relu", []),
    ],
)
def test_list_filters(cli, arguments, names):
    (entries,) = cli(f"list s.onnx {arguments} --json").data.values()
    assert [entry["name"] for entry in entries] == names
    assert all(name in cli(f"list s.onnx {arguments}").out for name in names)


def test_list_keeps_names_as_text(cli):
    lines = cli("list s.onnx --weights").out.splitlines()
    assert lines[1].split()[:4] == [r"w\x1b[31m\n", "float[4,4]", "64", "B"]
    assert (len(lines), lines[-1]) == (4, "2 weights")
    assert "Did you mean 'net/layer.1'" in cli("list s.onnx --scope net/layr.1").err


def test_info_by_scope(cli):
    data = cli("info s.onnx --by-scope --json").data
    inner = ["net/layer.0", "net/layer.0/dense", "net/layer.1", "net/layer.1/dense"]
    assert list(data["scopes"]) == ["net", *inner]
    assert data["scopes"]["net"] == {key: data[key] for key in ("nodes", "parameters", "flops")}
    assert data["scopes"]["net/layer.1/dense"] == {"nodes": 1, "parameters": 16, "flops": 64}
    assert list(cli("info s.onnx --scope layer.1 --json").data["scopes"]) == inner[2:]
    assert "net/layer.0 " in cli("info s.onnx --depth 1").out


def test_draw_takes_a_scope(cli, tmp_path):
    assert cli("draw s.onnx -o s.dot --scope layer.1 --depth 1").code == 0
    assert "layer.0" not in (tmp_path / "s.dot").read_text()


def test_view_prints_its_address_and_waits(cli, monkeypatch):
    waited = []
    monkeypatch.setattr(
        gk.Viewer, "wait", lambda viewer: (waited.append(viewer.url), viewer.close())
    )
    assert [cli("view s.onnx --no-browse --json").data["url"]] == waited


def test_view_deletes_its_copy_when_it_is_terminated(cli, monkeypatch, tmp_path):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    wait = gk.Viewer.wait

    def terminated(viewer):
        assert list(folder.iterdir())
        assert callable(signal.getsignal(signal.SIGTERM))
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGTERM]).start()
        wait(viewer)

    monkeypatch.setattr(gk.Viewer, "wait", terminated)
    assert cli("view s.onnx --no-browse").code == 0
    assert (list(folder.iterdir()), signal.getsignal(signal.SIGTERM)) == ([], signal.SIG_DFL)
