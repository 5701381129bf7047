import subprocess
from pathlib import Path

import numpy as np
import pytest

from graphkit.providers.opencl.codegen.sources import read_file
from graphkit.providers.opencl.device.discovery import open_device
from tests.opencl.ops.products.narrow_cases import NarrowCases
from tests.opencl.support import kernels_run, use_kernels
from tests.support import require_program

HEADER = ("-cl-no-stdinc", "-include", "opencl-c.h")


@pytest.mark.parametrize("kernels", ["avx512", "avx2", "avx2 without dot products"])
def test_the_largest_products_are_exact(kernels, monkeypatch):
    use_kernels(monkeypatch, kernels)
    cases = NarrowCases()
    for rows in ((1,), (2, 70)):
        cases.add_integers((*rows, 600), 70, "uint8", "int8")
        cases.add_integers((*rows, 600), 70, "uint8", "int8", limits=(-64, 65))
        cases.add_integers((*rows, 64), 9, "uint8", "int8", limits=(-65, 66))
        cases.add_integers((*rows, 37), 9, "uint8", "uint8", 64, limits=(0, 128))
        cases.add_integers((*rows, 37), 9, "uint8", "uint8")
        cases.add_integers((*rows, 37), 9, "int8", "int8", 100)
        cases.add_integers((*rows, 36), 9, "int8", "uint8", "columns")
    cases.check()


def test_the_probe_finds_the_processors_dot_products():
    info, device = open_device(None)
    listing = Path("/proc/cpuinfo")
    is_wide = "avx512" in info.name
    if not listing.exists() or not (is_wide or "haswell" in info.name):
        pytest.skip("needs Linux, and a PoCL that compiles for AVX2 or AVX-512")
    flags, found = listing.read_text().split(), device.capabilities
    assert bool(found.dot_widths & 8) == ("avx_vnni" in flags)
    assert bool(found.dot_widths & 16) == (is_wide and "avx512_vnni" in flags)


def dequantized_feed(cases, shape, dtype):
    levels = cases.random(*shape, dtype=dtype, low=-128, high=128)
    outlet = cases.op.DequantizeLinear(levels, np.float32(0.03), np.array(5, dtype))
    return outlet, (cases.feeds[levels.name] - 5.0) * np.float32(0.03)


def test_a_quantised_group_is_one_integer_launch():
    cases = NarrowCases()
    a, a_value = dequantized_feed(cases, (5, 40), "uint8")
    b, b_value = cases.dequantized((33, 40), "int8", 0)
    bias = cases.rng.standard_normal(33, np.float32)
    y = cases.op.Gemm(a, b, bias, transB=1, alpha=0.5).relu()
    steps = np.maximum(0.5 * a_value @ b_value.T + bias, 0) / np.float32(0.1)
    expected = np.clip(np.rint(steps) + 7, 0, 255).astype(np.uint8)
    cases.add(cases.op.QuantizeLinear(y, np.float32(0.1), np.uint8(7)), expected)
    cases.check()
    (launch,) = kernels_run(cases.session(), cases.feeds)
    assert launch["op_types"] == ["Gemm", "Relu", "QuantizeLinear"]


def test_groups_in_other_forms():
    cases = NarrowCases()
    a, a_value = dequantized_feed(cases, (2, 5, 41), "int8")
    others = [
        cases.dequantized((41, 33), "uint8", 1, zeros=True),
        cases.dequantized((41, 33), "int8", 0, 16),
        dequantized_feed(cases, (2, 41, 3), "uint8"),
    ]
    for b, b_value in others:
        cases.add(a @ b, (a_value @ b_value).astype(np.float32))
    # Attention takes these products, and needs the floats.
    (q, q_value), (k, k_value) = (dequantized_feed(cases, (1, 4, 4), "int8") for _ in range(2))
    powers = np.exp(q_value @ k_value)
    expected = powers / powers.sum(-1, keepdims=True) @ k_value
    cases.add((q @ k).softmax() @ k, expected.astype(np.float32))
    cases.check()


@pytest.mark.parametrize(
    ("target", "width", "wanted"),
    [
        ("--target=x86_64 -march=skylake-avx512 -DHAS_BYTE_DOT", 16, ["vpdpbusd", "vpdpwssd"]),
        ("--target=x86_64 -march=haswell -DHAS_BYTE_DOT", 8, ["vpdpbusd", "vpdpwssd"]),
        ("--target=x86_64 -march=haswell", 8, ["vpmaddubsw", "vpmaddwd"]),
        ("--target=aarch64 -march=armv8.2-a+dotprod", 4, ["sdot"]),
    ],
)
def test_other_processors_get_their_instructions(target, width, wanted):
    require_program("clang")
    source = f"""#define W {width}
        #define FAMILY_CPU
        {read_file("common.cl")}
        {read_file("ops/dot_products.cl")}
        void products(__global intv *v) {{
            v[0] = pair_products(v[1], v[2], quad_products(v[3], v[4], v[0]));
            v[5] = small_quad_products(v[6], v[7], v[5]);
        }}"""
    command = [
        "clang",
        *target.split(),
        "-xcl",
        *HEADER,
        "-cl-std=CL1.2",
        "-O2",
        "-w",
        "-S",
        "-o-",
        "-",
    ]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [name for name in wanted if name not in done.stdout] == []
