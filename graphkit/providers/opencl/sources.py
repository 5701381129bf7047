"""Instances of the files in kernels_cl/, and programs made of many of them."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path

import attrs
import numpy as np

from graphkit.providers.opencl.outlining import outlined
from graphkit.providers.opencl.targets import Target
from graphkit.types import FLOAT32, DType

FLOAT16: DType = np.dtype(np.float16)
FLOAT64: DType = np.dtype(np.float64)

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
_DEFINED = re.compile(r"^\s*#\s*define\s+(\w+)", re.MULTILINE)


def computed_dtype(dtype: DType) -> DType:
    """The dtype in which kernels hold a value: float16 is for storage only."""
    return FLOAT32 if dtype == FLOAT16 else dtype


def scalar_type(dtype: DType) -> str:
    """The OpenCL C type in which kernels hold a value. Append "v" for its vector."""
    return STORED_TYPES[computed_dtype(dtype)]


def type_defines(prefix: str, dtype: DType) -> dict[str, str]:
    """Macros with which one kernel file serves every dtype."""
    stored, is_half = STORED_TYPES[dtype], dtype == FLOAT16
    return {
        f"{prefix}_STORED": stored,
        f"{prefix}_TYPE": scalar_type(dtype),
        f"{prefix}_VECTOR": scalar_type(dtype) + "v",
        f"{prefix}_GET(p, i)": "vload_half(0, (p) + (i))" if is_half else "(p)[i]",
        f"{prefix}_PUT(v, p, i)": "vstore_half(v, 0, (p) + (i))" if is_half else "((p)[i] = (v))",
        f"{prefix}_LOAD": f"load_{stored}",
        f"{prefix}_STORE": f"store_{stored}",
        f"{prefix}_MULADD(a, b, c)": "MULADD(a, b, c)" if dtype.kind == "f" else "((a)*(b) + (c))",
    }


@attrs.frozen(init=False)
class KernelSource:
    """One kernel's text with its macros. `name` follows from both, so equal kernels build once.

    One that is `alone` gets a program to itself, without graphkit's definitions.
    """

    name: str
    alone: bool
    _body: str = attrs.field(eq=False, repr=False)

    def __init__(
        self, stem: str, text: str, defines: Mapping[str, object], alone: bool = False
    ) -> None:
        lines = [
            f"#define {macro} {int(value) if isinstance(value, bool) else value}\n"
            for macro, value in defines.items()
        ]
        body = "".join(lines) + text
        digest = hashlib.blake2b(body.encode(), digest_size=8).hexdigest()
        self.__attrs_init__(f"{stem}_{digest}", alone, body)

    @property
    def includes(self) -> list[str]:
        """The files that must come before it, once in a program."""
        return _INCLUDE.findall(self._body)

    def text(self, target: Target) -> str:
        """The instance, which leaves no macro defined."""
        body = _INCLUDE.sub("", self._body)
        if target.family == "cpu" and not self.alone:
            body = outlined(body, "\n".join(map(read_file, self.includes)))
        body = f"#define KERNEL {self.name}\n{body}"
        macros = dict.fromkeys(_DEFINED.findall(body))
        return body + "".join(f"\n#undef {macro}" for macro in macros) + "\n"


def kernel_source(file: str, /, **defines: object) -> KernelSource:
    """An instance of a file under kernels_cl/ that holds one kernel, named KERNEL."""
    return KernelSource(re.sub(r"\W", "_", file.removesuffix(".cl")), read_file(file), defines)


def programs(
    target: Target, sources: Iterable[KernelSource]
) -> Iterator[tuple[str, list[KernelSource]]]:
    """The fewest programs that hold the kernels, each as its text and its kernels."""
    # A fixed order lets a driver's cache recognise a program.
    ordered = sorted(sources, key=lambda source: source.name)
    yield from [(source.text(target), [source]) for source in ordered if source.alone]
    if together := [source for source in ordered if not source.alone]:
        headers = ["common.cl", "math.cl", *(file for s in together for file in s.includes)]
        parts = [target.preamble, *map(read_file, dict.fromkeys(headers))]
        yield "\n".join(parts + [source.text(target) for source in together]), together


@cache
def read_file(file: str) -> str:
    """The text of a file in kernels_cl/, which is in the package or, in a checkout, beside it."""
    package = Path(__file__).parents[2]
    folder = package / "kernels_cl"
    if not folder.is_dir():
        folder = package.parent / "kernels_cl"
    return (folder / file).read_text(encoding="utf-8")
