"""Puts kernel sources together into programs, and says how to call each."""

from __future__ import annotations

import hashlib
import re
import struct
from collections.abc import Collection, Iterator, Sequence

import attrs

from graphkit.providers.opencl.codegen.shared_signature import Function, as_function, dispatcher
from graphkit.providers.opencl.codegen.sources import KernelSource, read_file
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import Storage
from graphkit.types.tracing import Deferred, defer

_Argument = Storage | bytes | Deferred
_DEFINED = re.compile(r"^\s*#\s*define\s+(\w+)", re.MULTILINE)


@attrs.frozen
class Entry:
    """The kernel that runs a source: its own, or a dispatcher that knows it as `function`."""

    kernel: str
    function: int | None = None
    buffers: int = 0
    scalar_bytes: int = 0

    def arguments(self, args: Sequence[_Argument]) -> Sequence[_Argument | None]:
        """The kernel's arguments, for the source's. None is a null buffer."""
        if self.function is None:
            return args
        buffers = [arg for arg in args if isinstance(arg, Storage)]
        scalars = [arg for arg in args if not isinstance(arg, Storage)]
        call = defer(_call, self.function, self.scalar_bytes, *scalars)
        return [*buffers, *[None] * (self.buffers - len(buffers)), call]


def _call(function: int, size: int, *scalars: bytes) -> bytes:
    return struct.pack("i", function) + b"".join(scalars).ljust(size, b"\0")


def programs(
    target: Target, sources: Collection[KernelSource], launched: Collection[KernelSource]
) -> Iterator[tuple[str, dict[KernelSource, Entry]]]:
    """The fewest programs that hold the sources, each as its text and its entries.

    Those not `launched` get kernels to themselves, which a CPU driver compiles only when used.
    """
    # A fixed order lets a driver's cache recognise a program.
    ordered = sorted(sources, key=lambda source: source.name)
    for source in ordered:
        if source.alone:
            yield f"#define KERNEL {source.name}\n{source.body}", {source: Entry(source.name)}
    if together := [source for source in ordered if not source.alone]:
        yield _program(target, together, launched)


def _program(
    target: Target, sources: Sequence[KernelSource], launched: Collection[KernelSource]
) -> tuple[str, dict[KernelSource, Entry]]:
    headers = ["common.cl", "math.cl", *(file for source in sources for file in source.includes)]
    parts = [target.preamble, *map(read_file, dict.fromkeys(headers))]
    firsts = {source.kind: source for source in reversed(sources)}
    entries: dict[KernelSource, Entry] = {}
    functions: dict[KernelSource, Function] = {}
    for source in sources:
        text = source.body
        included = "\n".join(map(read_file, source.includes))
        if target.family == "cpu" and (function := as_function(text, included)):
            functions[source], text = function, function.text
        else:
            entries[source] = Entry(source.name)
        parts.append(_scoped(source, text, is_first=firsts[source.kind] is source))

    used = [source for source in functions if source in launched]
    for members in filter(None, [used, *([s] for s in functions if s not in launched)]):
        names = [source.name for source in members]
        name = f"dispatch_{hashlib.blake2b(''.join(names).encode(), digest_size=8).hexdigest()}"
        buffers = max(functions[source].buffers for source in members)
        scalar_bytes = max(functions[source].scalar_bytes for source in members)
        parts.append(dispatcher(name, names, buffers, scalar_bytes))
        entries |= {s: Entry(name, n, buffers, scalar_bytes) for n, s in enumerate(members)}
    return "\n".join(parts), entries


def _scoped(source: KernelSource, text: str, is_first: bool) -> str:
    """An instance that leaves no macro defined."""
    names = {"KERNEL": source.name, "KIND": source.kind, "IS_FIRST_OF_KIND": int(is_first)}
    text = "".join(f"#define {macro} {value}\n" for macro, value in names.items()) + text
    return text + "".join(f"\n#undef {macro}" for macro in dict.fromkeys(_DEFINED.findall(text)))
