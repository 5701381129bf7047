"""Moves a kernel's body into a function of its own, which halves the time PoCL takes to build it.

PoCL generates code for a kernel three times, once for each way of launching it. A function that
is not inlined is generated once, provided that it asks nothing about its work-item.
"""

from __future__ import annotations

import re

_SIGNATURE = re.compile(r"__kernel[^{;]*?void KERNEL\((?P<parameters>[^{]*?)\)\s*\{")
_LIST_MACRO = re.compile(r"^#define (\w+_PARAMETERS)\b((?:.*\\\n)*.*)", re.MULTILINE)
_DIRECTIVE = re.compile(r"^(#.*\n)", re.MULTILINE)
_QUERIES = ("get_global_id", "get_global_size", "get_group_id", "get_local_id", "get_num_groups")


def outlined(text: str, headers: str) -> str:
    """A kernel's text, which must end with the kernel, for a launch of one or two dimensions.

    `headers` holds the macros that stand for parameters and are not defined in the text.
    """
    signature = _SIGNATURE.search(text)
    # Only a kernel itself may declare local memory.
    if signature is None or "__local" in text:
        return text
    parameters = signature["parameters"]
    answers = "".join(f"size_t {query}_0, size_t {query}_1, " for query in _QUERIES)
    questions = "".join(f"{query}(0), {query}(1), " for query in _QUERIES)
    return "\n".join(
        [
            text[: signature.start()],
            *[f"#define {query}(axis) {query}_##axis" for query in _QUERIES],
            f"__attribute__((noinline)) void OWN(body)({answers}{parameters}) {{",
            text[signature.end() :],
            *[f"#undef {query}" for query in _QUERIES],
            signature[0],
            f"OWN(body)({questions}\n{_names(parameters, headers + text)});\n}}\n",
        ]
    )


def _names(parameters: str, definitions: str) -> str:
    """A list of parameters as a list of arguments. Preprocessor lines stay where they are."""
    for macro, expansion in _LIST_MACRO.findall(definitions):
        parameters = parameters.replace(macro, expansion.replace("\\\n", " "))
    parts = []
    for part in _DIRECTIVE.split(re.sub(r"//.*", "", parameters)):
        names = ["".join(re.findall(r"\w+", declared)[-1:]) for declared in part.split(",")]
        parts.append(part if part.startswith("#") else ", ".join(names) + "\n")
    return "".join(parts)
