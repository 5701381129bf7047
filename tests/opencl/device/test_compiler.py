import numpy as np
import pyopencl as cl
import pyopencl.cache
import pytest

from graphkit.providers.opencl.device import compiler
from graphkit.providers.opencl.device.discovery import open_device

SOURCE = "__kernel void set(__global int *x) { *x = VALUE; }"


@pytest.fixture
def from_source(monkeypatch, tmp_path):
    """Poses as a driver without a cache of its own, and lists the texts that it compiles."""
    texts, program = [], cl.Program

    def counting(context, *given):
        texts.extend(given if len(given) == 1 else ())
        return program(context, *given)

    def stuck(*args, **kwargs):
        raise AssertionError("pyopencl's cache, which may be damaged or locked, was opened")

    monkeypatch.setenv("GRAPHKIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiler, "has_src_build_cache", lambda device: None)
    monkeypatch.setattr(cl.characterize, "has_src_build_cache", lambda device: None)
    monkeypatch.setattr(pyopencl.cache, "_create_built_program_from_source_cached", stuck)
    monkeypatch.setattr(compiler, "cl", Module(Program=counting))
    return texts


class Module:
    """pyopencl, with some names replaced."""

    def __init__(self, **replaced):
        vars(self).update(vars(cl) | replaced)


def result(text=SOURCE, option="-DVALUE=7"):
    device, out = open_device(None)[1], np.zeros(1, np.int32)
    kernel = compiler.new_kernel(compiler.build_program(device.context, text, [option]), "set")
    buffer = device.upload(out)
    kernel.set_arg(0, buffer)
    device.enqueue(device.queue, kernel, (1,), (1,)).wait()
    device.read(buffer, out)
    return out[0]


def test_a_program_is_compiled_once_for_its_text_and_options(from_source):
    assert [result(), result(), result(option="-DVALUE=8")] == [7, 7, 8]
    assert len(from_source) == 2


@pytest.mark.parametrize(
    "damage", [lambda kept: b"", lambda kept: kept[:-9], lambda kept: kept[:40] + b"!" + kept[41:]]
)
def test_a_damaged_program_is_replaced(damage, from_source, tmp_path):
    result()
    (path,) = tmp_path.rglob("*.bin")
    path.write_bytes(damage(path.read_bytes()))
    assert [result(), result()] == [7, 7]
    assert len(from_source) == 2


def test_a_program_that_the_driver_refuses_is_compiled_again(from_source, monkeypatch):
    monkeypatch.setattr(compiler.disk_cache, "read_binary", lambda recipe: b"foreign" * 99)
    assert result() == 7


def test_a_cache_that_cannot_be_written_is_no_error(from_source, tmp_path):
    (tmp_path / "programs").touch()
    assert result() == 7


def test_a_program_that_includes_a_file_is_not_kept(from_source, tmp_path):
    (tmp_path / "value.h").write_text("#define VALUE 3\n")
    assert result(f'#include "value.h"\n{SOURCE}', f"-I{tmp_path}") == 3
    assert not list(tmp_path.rglob("*.bin"))
