"""Turns CPU kernels into functions with one signature, so that one kernel can stand for many.

PoCL compiles and links each kernel separately, with its own copy of every helper, and three times
over, once for each way of launching it. Functions behind one kernel are compiled once, together,
provided that they ask nothing about their work-item. One launch can then run many of them.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

_SIGNATURE = re.compile(r"__kernel[^{;]*?void KERNEL\((?P<parameters>[^{]*?)\)\s*\{")
_LIST_MACRO = re.compile(r"^#define (\w+_PARAMETERS)\b((?:.*\\\n)*.*)", re.MULTILINE)
_DIRECTIVE = re.compile(r"^(#.*)$", re.MULTILINE)
_GPU_ONLY = re.compile(r"^#ifdef FAMILY_GPU$.*?^#e(lse|ndif)", re.MULTILINE | re.DOTALL)
_ANSWERS = {
    "get_global_id": "given_grid[axis]",
    "get_group_id": "given_grid[axis]",
    "get_global_size": "given_grid[2 + (axis)]",
    "get_num_groups": "given_grid[2 + (axis)]",
    "get_local_id": "((size_t)0)",
}
_MOST_BUFFERS = 64  # as in walk.cl


def as_function(text: str, headers: str) -> str | None:
    """A kernel for groups of one work-item in one or two dimensions, which must end its text.

    `headers` holds the macros that stand for parameters and are not defined in the text.
    """
    signature = _SIGNATURE.search(text)
    # Only a kernel itself may declare local memory.
    if signature is None or "__local" in _GPU_ONLY.sub("", text):
        return None
    parameters = _parameters(signature["parameters"], headers + text)
    scalars = [each for each in parameters if "*" not in each]
    if len(parameters) - len(scalars) > _MOST_BUFFERS:
        return None
    lines = [
        text[: signature.start()],
        "typedef struct __attribute__((packed)) {",
        *[each if each.startswith("#") else f"{each};" for each in scalars],
        "char end; } OWN(Scalars);",
        *[f"#define {query}(axis) {answer}" for query, answer in _ANSWERS.items()],
        "COMPACT" if "COMPACT" in signature[0] else "",
        "OUT_OF_LINE void KERNEL(const size_t *given_grid,",
        "__global void *const *given_buffers, __global const void *given_scalars) {",
        *map(_initialized, parameters),
        text[signature.end() :],
    ]
    return "\n".join(lines)


def _parameters(listed: str, definitions: str) -> list[str]:
    """Each parameter's declaration, and the preprocessor lines among them."""
    for macro, expansion in _LIST_MACRO.findall(definitions):
        listed = listed.replace(macro, expansion.replace("\\\n", " "))
    parts: list[str] = []
    for part in _DIRECTIVE.split(re.sub(r"//.*", "", listed)):
        parts += [part] if part.startswith("#") else map(str.strip, part.split(","))
    return [part for part in parts if part]


def _initialized(parameter: str) -> str:
    if parameter.startswith("#"):
        return parameter
    if "*" in parameter:
        return f"{parameter} = *given_buffers++;"
    return f"{parameter} = ((__global const OWN(Scalars) *)given_scalars)->{parameter.split()[-1]};"


def dispatcher(name: str, functions: Sequence[str]) -> str:
    """A kernel that walks a table whose steps name these functions by number. See walk.cl."""
    return "\n".join(
        [
            f"__kernel GROUP_OF(1) void {name}(Walk walk) {{",
            "Worker worker = {walk, get_global_id(0), get_global_size(0), -1};",
            "while (next_item(&worker)) switch (worker.function) {",
            *[
                f"case {number}: {function}(worker.grid, worker.buffers, worker.scalars); break;"
                for number, function in enumerate(functions)
            ],
            "}}\n",
        ]
    )
