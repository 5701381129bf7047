"""The other tools' code in the migration guide runs, and does what graphkit's beside it does."""

import re
from collections.abc import Mapping

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest

import graphkit as gk
from tests.support import ROOT

PAGE = (ROOT / "docs" / "migrating.md").read_text()
MODEL = """
    <ir_version: 10, opset_import: ["": 21]>
    layer (float[N,2] x) => (float[N,2] y) <float[2,2] w = {1, -2, 3, -4}, float[N,2] h> {
        [turn] turned = Transpose(w)
        [dense] h = MatMul(x, turned)
        [act] a = Elu<alpha = 0.5>(h)
        [last] y = Tanh(a)
    }
"""


def section(title):
    return PAGE.partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def block(title, language):
    return re.search(f"```{language}\n(.*?)```", section(title), re.DOTALL)[1]


def test_the_scripts_make_the_same_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    theirs, ours = {"np": np}, {"np": np, "gk": gk}
    exec(block("onnx.helper", "py"), theirs)
    exec(block("onnx.helper", "python"), ours)
    assert not gk.diff(gk.load(theirs["proto"]), ours["model"])

    onnx.save(theirs["proto"], "model.onnx")
    exec(block("onnx-graphsurgeon", "py"), theirs)
    edited = gk.load("edited.onnx")
    exec(block("onnx-graphsurgeon", "python"), ours)
    assert edited.graph.find("Relu")
    assert not gk.diff(edited, gk.load("edited.onnx"))


def evaluate(code, names):
    try:
        expression = compile(code, "migrating.md", "eval")
    except SyntaxError:
        return exec(code, names)
    return eval(expression, names)


def plain(result):
    """Either library's nodes and values by name, and its containers as Python's."""
    if isinstance(result, gs.Node | gs.Tensor | gk.Node | gk.Outlet):
        return result.name
    if isinstance(result, Mapping):
        return dict(result)
    return [*map(plain, result)] if isinstance(result, list | tuple | np.ndarray) else result


ROWS = re.findall(r"^\| ([a-z].*?) \| `(.*?)` \| `(.*?)`", section("onnx-graphsurgeon"), re.M)


def test_every_row_is_read():
    assert len(ROWS) == section("onnx-graphsurgeon").count("\n|") - 2 > 0


@pytest.mark.parametrize(("purpose", "their_code", "our_code"), ROWS, ids=[row[0] for row in ROWS])
def test_both_columns_agree(purpose, their_code, our_code):
    model, array = gk.parse(MODEL), np.eye(2, dtype=np.float32)
    g = model.graph
    if "unused" in purpose:
        g["x"].neg()
    before, graph = model.copy(), gs.import_onnx(model.to_proto())
    (node,) = [node for node in graph.nodes if node.name == "act"]
    theirs = {"graph": graph, "tensor": graph.tensors()["h"], "node": node, "array": array}
    ours = {"model": model, "g": g, "value": g["h"], "node": g.node("act"), "array": array}
    their_result, our_result = evaluate(their_code, theirs), evaluate(our_code, ours)
    assert not gk.diff(gk.load(gs.export_onnx(graph)), ours["model"])
    if not gk.diff(before, ours["model"]):
        assert our_result is not None
        assert plain(their_result) == plain(our_result)
