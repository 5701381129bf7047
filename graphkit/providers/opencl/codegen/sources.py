"""Instances of the files in kernels_cl/."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path

import attrs
import numpy as np

from graphkit.types import FLOAT16, FLOAT32, DType

STORED_TYPES: dict[DType, str] = {
    np.dtype(name): stored
    for name, stored in {
        "bool": "uchar",
        "int8": "char",
        "uint8": "uchar",
        "int16": "short",
        "uint16": "ushort",
        "int32": "int",
        "uint32": "uint",
        "int64": "long",
        "uint64": "ulong",
        "float16": "half",
        "float32": "float",
        "float64": "double",
    }.items()
}

_INCLUDE = re.compile(r'^#include "([\w/]+\.cl)"$', re.MULTILINE)


def computed_dtype(dtype: DType) -> DType:
    """The dtype in which kernels hold a value: float16 is for storage only."""
    return FLOAT32 if dtype == FLOAT16 else dtype


def scalar_type(dtype: DType) -> str:
    """The OpenCL C type in which kernels hold a value. Append "v" for its vector."""
    return STORED_TYPES[computed_dtype(dtype)]


def mask_type(dtype: DType) -> str:
    """The OpenCL C type whose vectors select between vectors of a dtype."""
    return scalar_type(np.dtype(f"i{computed_dtype(dtype).itemsize}"))


def type_defines(prefix: str, dtype: DType) -> dict[str, str]:
    """Macros with which one kernel file serves every dtype."""
    stored, is_half = STORED_TYPES[dtype], dtype == FLOAT16
    is_float = computed_dtype(dtype) == FLOAT32
    return {
        f"{prefix}_STORED": stored,
        f"{prefix}_TYPE": scalar_type(dtype),
        f"{prefix}_VECTOR": scalar_type(dtype) + "v",
        f"{prefix}_GET(p, i)": "vload_half(0, (p) + (i))" if is_half else "(p)[i]",
        f"{prefix}_PUT(v, p, i)": "vstore_half(v, 0, (p) + (i))" if is_half else "((p)[i] = (v))",
        f"{prefix}_LOAD": f"load_{stored}",
        f"{prefix}_STORE": f"store_{stored}",
        f"{prefix}_AT_LEAST": "at_least_float" if is_float else "AT_LEAST",
        f"{prefix}_AT_MOST": "at_most_float" if is_float else "AT_MOST",
        f"{prefix}_MULADD(a, b, c)": "MULADD(a, b, c)" if dtype.kind == "f" else "((a)*(b) + (c))",
    }


@attrs.frozen(init=False)
class KernelSource:
    """One kernel's text with its macros. `name` follows from both, so equal kernels build once.

    One that is `alone` gets a program to itself, without graphkit's definitions.
    """

    name: str
    alone: bool
    kind: str = attrs.field(eq=False)
    """What it has in common with the instances that differ only in their chains."""
    _text: str = attrs.field(eq=False, repr=False)

    def __init__(
        self, stem: str, text: str, defines: Mapping[str, object], alone: bool = False
    ) -> None:
        chain, others = "", ""
        for macro, value in defines.items():
            line = f"#define {macro} {int(value) if isinstance(value, bool) else value}\n"
            if macro.startswith("CHAIN_"):
                chain += line
            else:
                others += line
        digest = hashlib.blake2b((others + text).encode(), digest_size=8)
        kind = f"{stem}_{digest.hexdigest()}"
        digest.update(chain.encode())
        self.__attrs_init__(f"{stem}_{digest.hexdigest()}", alone, kind, others + chain + text)

    @property
    def includes(self) -> list[str]:
        """The files that must come before it, once in a program."""
        return _INCLUDE.findall(self._text)

    @property
    def body(self) -> str:
        """The macros and the text, less the lines that include files."""
        return _INCLUDE.sub("", self._text)


def kernel_source(*files: str, **defines: object) -> KernelSource:
    """An instance of files under kernels_cl/ that together hold one kernel, named KERNEL."""
    return _instance(files, tuple(defines.items()))


@lru_cache(maxsize=1024)
def _instance(files: tuple[str, ...], defines: tuple[tuple[str, object], ...]) -> KernelSource:
    stem = re.sub(r"\W", "_", files[-1].removesuffix(".cl"))
    return KernelSource(stem, "\n".join(map(read_file, files)), dict(defines))


@cache
def read_file(file: str) -> str:
    """The text of a file in kernels_cl/, which is in the package or, in a checkout, beside it."""
    package = Path(__file__).parents[3]
    folder = package / "kernels_cl"
    if not folder.is_dir():
        folder = package.parent / "kernels_cl"
    return (folder / file).read_text(encoding="utf-8")
