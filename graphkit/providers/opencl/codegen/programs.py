"""Puts kernel sources together into programs, and says how to call each."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Iterator, Sequence

import attrs

from graphkit.providers.opencl.codegen.shared_signature import as_function, dispatcher
from graphkit.providers.opencl.codegen.sources import KernelSource, read_file
from graphkit.providers.opencl.codegen.targets import Target

_DEFINED = re.compile(r"^\s*#\s*define\s+(\w+)", re.MULTILINE)


@attrs.frozen
class Entry:
    """The kernel that runs a source: its own, or a dispatcher that knows it as `function`."""

    kernel: str
    function: int | None = None


def programs(
    target: Target, sources: Collection[KernelSource], launched: Collection[KernelSource] | None
) -> Iterator[tuple[str, dict[KernelSource, Entry]]]:
    """The fewest programs that hold the sources, each as its text and its entries.

    Those not `launched` get dispatchers to themselves, which a CPU driver compiles only when used.
    With None for `launched`, there are no dispatchers.
    """
    # A fixed order lets a driver's cache recognise a program.
    ordered = sorted(sources, key=lambda source: source.name)
    for source in ordered:
        if source.alone:
            yield f"#define KERNEL {source.name}\n{source.body}", {source: Entry(source.name)}
    if together := [source for source in ordered if not source.alone]:
        yield _program(target, together, launched)


def _program(
    target: Target, sources: Sequence[KernelSource], launched: Collection[KernelSource] | None
) -> tuple[str, dict[KernelSource, Entry]]:
    has_dispatchers = launched is not None
    headers = ["common.cl", "math.cl", *["walk.cl"] * has_dispatchers]
    headers += [file for source in sources for file in source.includes]
    parts = [target.preamble, *map(read_file, dict.fromkeys(headers))]
    firsts = {source.kind: source for source in reversed(sources)}
    entries: dict[KernelSource, Entry] = {}
    functions: list[KernelSource] = []
    for source in sources:
        text = source.body
        included = "\n".join(map(read_file, source.includes))
        if has_dispatchers and (function := as_function(text, included)):
            functions.append(source)
            text = function
        else:
            entries[source] = Entry(source.name)
        parts.append(_scoped(source, text, is_first=firsts[source.kind] is source))

    used = [source for source in functions if launched and source in launched]
    for members in filter(None, [used, *([s] for s in functions if s not in used)]):
        names = [source.name for source in members]
        name = f"dispatch_{hashlib.blake2b(''.join(names).encode(), digest_size=8).hexdigest()}"
        parts.append(dispatcher(name, names))
        entries |= {source: Entry(name, number) for number, source in enumerate(members)}
    return "\n".join(parts), entries


def _scoped(source: KernelSource, text: str, is_first: bool) -> str:
    """An instance that leaves no macro defined."""
    names = {"KERNEL": source.name, "KIND": source.kind, "IS_FIRST_OF_KIND": int(is_first)}
    text = "".join(f"#define {macro} {value}\n" for macro, value in names.items()) + text
    return text + "".join(f"\n#undef {macro}" for macro in dict.fromkeys(_DEFINED.findall(text)))
