from pathlib import Path

import numpy as np
import pytest

import graphkit as gk


@pytest.fixture
def samples(cli):
    Path("samples").mkdir()
    for seed in range(3):
        a, b = np.random.default_rng(seed).standard_normal((2, 4, 32), np.float32)
        np.savez(f"samples/{seed}.npz", a=a, b=b)


@pytest.mark.parametrize(
    ("options", "operator"),
    [
        ("", "MatMulInteger"),
        ("--calibration samples --percentile 99.9", "QuantizeLinear"),
        ("--mode int4 --block-size 16 --calibration samples/0.npz", "DequantizeLinear"),
    ],
)
def test_quantize_and_dequantize(cli, samples, options, operator):
    data = cli(f"quantize m.onnx -o q.onnx {options} --verify --json").data
    assert gk.load("q.onnx").graph.find(operator)
    assert data["after"]["parameter_bytes"] < data["before"]["parameter_bytes"] / 3
    assert data["ranking"][0]["node"] == "dense"
    assert data["snr"]["y"] > 25
    assert cli("dequantize q.onnx -o wide.onnx").code == 0
    assert gk.compare("m.onnx", "wide.onnx", rtol=0.05)


def test_the_ranking_is_printed(cli):
    assert " dB  dense\n" in cli("quantize m.onnx -o q.onnx --verify").out


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("--mode static", 2, "needs --calibration"),
        ("--calibration .", 3, "holds no .npy"),
        ("--calibration absent.npz", 3, "Cannot read feeds"),
        ("--keep dens", 3, "dense"),
        ("--min-snr 90", 3, "fell short of min_snr=90"),
    ],
)
def test_a_failure_writes_nothing(cli, options, code, message):
    outcome = cli(f"quantize m.onnx -o q.onnx {options}")
    assert (outcome.code, outcome.out) == (code, "")
    assert message in outcome.err
    assert not Path("q.onnx").exists()
