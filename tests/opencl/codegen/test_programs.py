import re
import subprocess

import numpy as np
import pytest

from graphkit.providers.opencl.codegen.sources import read_file
from graphkit.providers.opencl.device import driver
from graphkit.providers.opencl.device.discovery import open_device
from tests import decoder
from tests.opencl.ops.conv.networks import Network
from tests.opencl.support import opencl_session, use_kernels
from tests.support import require_program


@pytest.fixture
def texts(monkeypatch):
    """The programs that a test builds, whatever other tests have built."""
    seen, programs = [], driver.programs

    def recording(*wanted):
        for text, entries in programs(*wanted):
            seen.append((text, entries))
            yield text, entries

    monkeypatch.setattr(open_device(None)[1], "_programs", {})
    monkeypatch.setattr(driver, "programs", recording)
    return seen


def layers():
    net = Network()
    x = net.random(5, 7)
    net.add(net.op.Softmax((x @ net.weight(7, 9)).tanh() @ net.weight(9, 4)))
    net.add(net.conv(net.random(1, 3, 6, 6), (3, 1, 3, 3), group=3))
    return net


def test_a_cpu_compiles_what_it_launches_as_one_kernel(texts, monkeypatch):
    use_kernels(monkeypatch, "cpu")
    layers().check()
    ((_, entries),) = texts
    products = [source for source in entries if source.name.startswith("matmul")]
    assert len(products) == 2
    assert len({source.kind for source in products}) == 1
    launched = [entry for source, entry in entries.items() if "elementwise" not in source.name]
    assert len(launched) == 4
    assert len({entry.kernel for entry in launched}) == 1


def test_avx512_kernels_multiply_whole_vectors(texts, monkeypatch):
    """Clang splits a function's 512-bit vectors in two unless something tells it not to."""
    require_program("clang")
    use_kernels(monkeypatch, "avx512")
    layers().check()
    command = ["clang", "-x", "cl", "-cl-std=CL1.2", "-Xclang", "-finclude-default-header", "-w"]
    command += ["--target=x86_64-linux-gnu", "-march=skylake-avx512", "-O2", "-S", "-o", "-", "-"]
    # Without a driver's library, fma() would stay a call.
    text = texts[0][0].replace("#define EXPLICIT_FMA", "#define UNUSED")
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    assert set(re.findall(r"vfmadd\d+ps\s.*%(\wmm)\d+", done.stdout)) == {"zmm"}


@pytest.mark.parametrize("processor", ["aarch64", "riscv64"])
def test_the_short_header_serves_other_processors(processor, texts, monkeypatch):
    require_program("clang")
    use_kernels(monkeypatch, "neon")
    net = layers()
    levels = np.arange(63, dtype=np.uint8).reshape(7, 9)
    net.add(net.op.MatMulInteger(net.feed(levels), levels.T.astype(np.int8)))
    net.check()
    assert "quad_products" in texts[0][0]
    command = ["clang", "-x", "cl", "-cl-std=CL1.2", "-cl-no-stdinc", "-w", "-fsyntax-only"]
    command += [f"--target={processor}-linux-gnu", "-Xclang", "-cl-ext=+cl_khr_fp64", "-"]
    text = read_file("builtins.cl") + texts[0][0]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_weights_packed_in_the_background_are_whole_at_the_first_run():
    net = Network()
    x = np.ones((1, 1500), np.float32)
    weights = np.arange(1500 * 2400, dtype=np.float32).reshape(1500, 2400) % 7
    net.add(net.feed(x) @ weights)
    for _ in range(3):
        (y,) = opencl_session(net.model).run(net.feeds).values()
        np.testing.assert_array_equal(y, x @ weights)


def test_a_decoders_token_joins_the_kernel_that_ran_its_prompt(texts, monkeypatch):
    use_kernels(monkeypatch, "cpu")
    model = decoder.layer()
    session = opencl_session(model)
    session.run(decoder.step_feeds(model, 1, 37, 0))
    ((_, entries),) = texts
    attention = [entry for source, entry in entries.items() if "attention" in source.name]
    assert len(attention) == 3
    assert len({entry.kernel for entry in attention}) == 1
