import os
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest

import graphkit as gk
from graphkit.cli import console
from tests.support import ROOT


def folder_contents():
    return {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("nonsense", 2, "No such command"),
        ("optimize m.onnx", 2, "--output"),
        ("info m.onnx --dim N", 2, "NAME=SIZE"),
        ("info m.onnx --dim N=99999999999999999999999", 2, "neither a size"),
        ("info m.onnx --shape a=-1,32", 2, "neither a size"),
        ("extract m.onnx -o e.onnx", 2, "Say what to extract"),
        ("run m.onnx -o y.txt", 2, ".npz or .npy"),
        ("run m.onnx --fetch y --fetch shifted -o y.npy", 2, "one result"),
        ("optimize m.onnx -o ./m.onnx", 2, "--force"),
        ("optimize m.onnx -o link.onnx", 2, "--force"),
        ("run m.onnx a.npy -o a.npy", 2, "--force"),
        ("convert split.onnx -o weights.bin --force", 3, "holds the model's weights"),
        ("info missing.onnx", 3, "does not exist"),
        ("check cut.onnx", 3, "truncated"),
        ("info m.onnx --dim M=1", 3, "has a dimension 'M'"),
        ("optimize m.onnx -o nowhere/o.onnx", 3, "folder does not exist"),
        ("optimize m.onnx -o .", 3, "is a folder"),
        ("optimize m.onnx -o o.onnx --skip gemmm", 3, "gemm"),
        ("convert m.onnx -o cut.onnx --opset 999", 3, "999"),
        ("draw m.onnx -o m.gif", 3, ".svg"),
        ("run m.onnx missing.npy", 3, "No such file"),
        ("run m.onnx pickled.npy", 3, "Object arrays"),
        ("run m.onnx pickled.npz", 3, "Object arrays"),
        ("run m.onnx cut.npy", 3, "Cannot read feeds"),
        ("run m.onnx cut.pb", 3, "Cannot read feeds"),
        ("run m.onnx m.onnx", 3, "not in .npy"),
        ("run m.onnx doubles.npy", 3, "float64"),
        ("run m.onnx c=a.npy", 3, "no input 'c'"),
        ("run m.onnx a.npy a.npy", 3, "fed twice"),
        ("run m.onnx a.npy b=a.npy doubles.npy", 3, "No input is left"),
        ("run m.onnx a.npy --dim N=7", 3, "N = 2, not 7"),
        ("run gather.onnx nine.npy", 4, "Gather"),
        ("run m.onnx -p opencl --device no-such-chip", 5, "OpenCL"),
    ],
)
def test_an_error_is_one_line_and_changes_no_file(cli, line, code, words):
    np.save("a", np.ones((2, 32), np.float32))
    np.save("doubles", np.ones((2, 32)))
    np.save("nine", np.array([9]))
    np.save("pickled", np.array([{}]))
    np.savez("pickled", a=np.array([{}]))
    Path("cut.npy").write_bytes(Path("a.npy").read_bytes()[:150])
    Path("cut.pb").write_bytes(b"\x0a\xff")
    Path("cut.onnx").write_bytes(Path("m.onnx").read_bytes()[:500])
    Path("link.onnx").symlink_to("m.onnx")
    gk.load("m.onnx").save("split.onnx", external_data="weights.bin")
    g = gk.Graph()
    g.output(g.op.Gather(g.constant([1.0]), g.input("index", "int64[1]")), "y")
    gk.Model(g).save("gather.onnx")
    before = folder_contents()
    outcome = cli(f"{line} --quiet")
    assert (outcome.code, outcome.out) == (code, "")
    assert outcome.err.startswith("graphkit: error: ")
    assert outcome.err.count("\n") == 1
    assert words in outcome.err
    assert folder_contents() == before


def test_force_replaces_the_input(cli):
    assert cli("optimize m.onnx -o m.onnx --force").code == 0
    assert not gk.load("m.onnx").graph.find("Identity")


def test_ctrl_c_while_writing_keeps_the_old_file(cli, monkeypatch):
    def save(file, *arguments, **keywords):
        file.write(b"half")
        raise KeyboardInterrupt

    Path("y.npy").write_bytes(b"old")
    before = folder_contents()
    monkeypatch.setattr(np, "save", save)
    assert cli("run m.onnx -o y.npy -q") == (130, "", "graphkit: interrupted\n")
    assert folder_contents() == before


def test_a_bug_has_a_traceback_only_on_request(cli, monkeypatch):
    monkeypatch.setattr(gk, "load", lambda path: 1 / 0)
    assert cli("info m.onnx").code == 70
    monkeypatch.setenv("GRAPHKIT_DEBUG", "1")
    with pytest.raises(ZeroDivisionError):
        cli("info m.onnx")


def test_warnings_and_progress_go_to_stderr(cli, monkeypatch):
    shown, say, load = threading.Event(), console.say, gk.load

    def slow_load(path):
        assert shown.wait(10)
        warnings.warn("Mind\nthe gap.", stacklevel=1)
        return load(path)

    monkeypatch.setattr("graphkit.analysis.progress._PATIENCE_SECONDS", 0)
    monkeypatch.setattr(console, "say", lambda message: (say(message), shown.set()))
    monkeypatch.setattr(gk, "load", slow_load)
    outcome = cli("check m.onnx --json")
    assert outcome.data["ok"]
    assert outcome.err.startswith("graphkit: loading...\ngraphkit: warning: Mind the gap.\n")
    assert "loading" not in cli("check m.onnx --quiet").err


@pytest.mark.parametrize(
    "line", ["info {}", "run {} --slowest 3", "diff m.onnx {}", "run {} a.npy"]
)
def test_control_characters_in_names_never_reach_the_terminal(cli, line):
    odd = "\x1b[2J\r\x07\x9b\u202e\nforged"
    g = gk.Graph(odd)
    g.output(g.op.Relu(g.input(f"x{odd}", np.float32, [odd]), name=odd), f"y{odd}")
    gk.Model(g, producer_name=odd).save("odd.onnx")
    np.save("a", np.ones((2, 2), np.float32))
    outcome = cli(line.format("odd.onnx"))
    lines = (outcome.out + outcome.err).split("\n")
    assert any("forged" in line for line in lines)
    assert all(line.isprintable() and not line.startswith("forged") for line in lines)


def test_a_closed_pipe_ends_the_program_quietly(cli):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe:
        command = [sys.executable, "-m", "graphkit", "info", "-q", Path("m.onnx").absolute()]
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, cwd=ROOT)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_closed_pipe_as_windows_reports_it_ends_the_program_quietly(cli):
    script = """
import errno, io, os, sys
from graphkit.cli.application import main

class Closed(io.FileIO):
    def write(self, data):
        if not os.path.samestat(os.fstat(1), os.stat(os.devnull)):
            raise OSError(errno.EINVAL, "Invalid argument")
        return len(data)

sys.stdout = io.TextIOWrapper(io.BufferedWriter(Closed(1, "w")))
sys.exit(main(sys.argv[1:]))
"""
    command = [sys.executable, "-c", script, "info", "-q", Path("m.onnx").absolute()]
    done = subprocess.run(command, capture_output=True, cwd=ROOT)
    assert (done.returncode, done.stderr) == (141, b"")
