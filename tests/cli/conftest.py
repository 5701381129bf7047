import json
import shlex
from typing import NamedTuple

import numpy as np
import pytest

import graphkit as gk
from graphkit.cli import main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def data(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds m.onnx, which computes relu(a @ w - b)."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GRAPHKIT_DEBUG", raising=False)
    g = gk.Graph("net", opset=17)
    a, b = g.input("a", "float[N,32]"), g.input("b", "float[N,32]")
    product = g.op.MatMul(a, g.initializer("w", 2 * np.eye(32, dtype=np.float32)), name="dense")
    shifted = g.op.Sub(g.op.Identity(product), b, name="shift").rename("shifted")
    g.output(g.op.Relu(shifted, name="act"), "y")
    gk.Model(g).save("m.onnx")

    def run(line):
        return Outcome(main(shlex.split(line)), *capsys.readouterr())

    return run
