"""Uses every dependency once, with no test tools. `make test-oldest` runs it on their floors."""

import importlib.metadata
import pickle
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

import graphkit as gk

RANDOM = np.random.default_rng(0)
IMAGE = RANDOM.standard_normal((2, 3, 8, 8), np.float32)
FILTERS = RANDOM.standard_normal((4, 3, 1, 1), np.float32)
WEIGHTS = RANDOM.standard_normal((256, 10), np.float32) / 64


def build():
    g = gk.Graph("smoke")
    features = (
        g.op("Conv", g.input("x", "float", ["batch size", 3, 8, 8]), FILTERS)
        .relu()
        .reshape([-1, 256])
    )
    g.output(g.op("Identity", features @ WEIGHTS + 0.5).softmax(axis=-1), "y")
    return gk.Model(g)


def expected():
    features = np.einsum("nchw,fc->nfhw", IMAGE, FILTERS[..., 0, 0]).clip(0).reshape(2, -1)
    powers = np.exp(features @ WEIGHTS)
    return powers / powers.sum(-1, keepdims=True)


def check(model, provider="numpy", tolerance=1e-5):
    session = model.into_session(providers=[provider])
    np.testing.assert_allclose(session.run([IMAGE])["y"], expected(), atol=tolerance)
    assert set(session.placement.values()) - {"plan"} == {provider}


def check_files(folder):
    onnx.checker.check_model(build().to_proto(), full_check=True)
    for suffix in ("onnx", "onnxtxt", "json", "textproto"):
        build().save(folder / f"model.{suffix}")
        check(gk.load(folder / f"model.{suffix}"))
    build().save(folder / "split.onnx", external_data=True)
    check(gk.load(folder / "split.onnx"))
    check(gk.parse(build().to_text()))
    check(pickle.loads(pickle.dumps(build())))


def check_narrow_types():
    numbers = np.float32([0, 1, 2, 4, 1])
    for name in ("bfloat16", "float8e4m3fn", "float4e2m1", "int4"):
        g = gk.Graph(opset=23)
        g.output(g.constant(numbers).cast(name).cast("float"), "y")
        model = gk.parse(gk.load(gk.Model(g).optimize().to_proto()).to_text())
        np.testing.assert_array_equal(model.into_session().run()["y"], numbers)


def check_passes():
    optimized = build().optimize(verify=True)
    assert len(optimized.graph.nodes) < len(build().graph.nodes)
    check(optimized)
    check(build().convert_opset(11).convert_opset(onnx.defs.onnx_opset_version()))
    check(build().to_float16(), tolerance=1e-2)


def check_command_line(folder):
    def graphkit(*arguments):
        command = [sys.executable, "-m", "graphkit", *arguments]
        return subprocess.check_output(command, cwd=folder, text=True)

    np.save(folder / "x.npy", IMAGE)
    assert "Softmax" in graphkit("info", "model.onnx")
    assert "yes" in graphkit("devices")
    graphkit("optimize", "model.onnx", "-o", "small.onnx")
    graphkit("run", "small.onnx", "x=x.npy", "-o", "y.npy")
    np.testing.assert_allclose(np.load(folder / "y.npy"), expected(), atol=1e-5)


def main():
    with tempfile.TemporaryDirectory() as folder:
        check_files(Path(folder))
        check_narrow_types()
        check_passes()
        for provider in ("opencl", "reference"):
            check(build(), provider)
        check_command_line(Path(folder))
    required = [each for each in importlib.metadata.requires("graphkit-onnx") if ";" not in each]
    names = [re.match(r"[\w-]+", each)[0] for each in required]
    print("Works with", ", ".join(f"{name} {importlib.metadata.version(name)}" for name in names))


if __name__ == "__main__":
    main()
