"""Turns OpenCL C into kernels without depending on the state of pyopencl's caches."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyopencl as cl
from pyopencl.characterize import has_src_build_cache

from graphkit.providers.opencl.device import disk_cache
from graphkit.providers.opencl.device.signals import keeping_signal_handlers

# pyopencl's own cache of programs trusts damaged entries, and waits for a dead process's lock.
_NO_CACHE: Any = False
_INCLUDE = re.compile(r"^\s*#\s*include\b", re.MULTILINE)


def build_program(context: cl.Context, text: str, options: Sequence[str]) -> cl.Program:
    """A built program for a context's one device. It is kept on disk, unless the driver does so."""
    (device,) = context.devices
    with warnings.catch_warnings(), keeping_signal_handlers():
        # Some drivers write to the log despite -w.
        warnings.simplefilter("ignore", cl.CompilerWarning)
        # A file that a user's kernel includes may change while its text stays the same.
        if has_src_build_cache(device) or _INCLUDE.search(text):
            return _built(cl.Program(context, text), options)
        recipe = _recipe(device, text, options)
        if binary := disk_cache.read_binary(recipe):
            with suppress(cl.Error):
                return _built(cl.Program(context, [device], [binary]), options)
        program = _built(cl.Program(context, text), options)
    with suppress(cl.Error):
        disk_cache.write_binary(recipe, bytes(program.binaries[0]))
    return program


def new_kernel(program: cl.Program, name: str) -> cl.Kernel:
    """A kernel with arguments of its own."""
    try:
        return cl.Kernel(program, name)
    except cl.Error:
        raise
    except Exception:
        # pyopencl keeps each kernel's Python wrapper in a database, which is damaged or full and
        # is not ours to delete. Only this private switch lets it make a kernel regardless.
        vars(cl)["_PYOPENCL_NO_CACHE"] = True
        return cl.Kernel(program, name)


def _built(program: cl.Program, options: Sequence[str]) -> cl.Program:
    program.build(list(options), cache_dir=_NO_CACHE)
    return program


def _recipe(device: cl.Device, text: str, options: Sequence[str]) -> str:
    driver = [device.platform.name, device.platform.version, device.version, device.driver_version]
    added_options = os.environ.get("PYOPENCL_BUILD_OPTIONS", "")
    return "\n".join([*driver, device.name, *options, added_options, text])
