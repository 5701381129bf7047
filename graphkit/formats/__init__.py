"""Reads and writes models: binary, text and external data."""

from graphkit.formats.files import (
    check_portable,
    load_module,
    module_to_text,
    parse_module,
    save_module,
)
from graphkit.formats.reader import function_from_proto
from graphkit.formats.writer import ir_version_of, module_to_proto, node_to_proto

__all__ = [
    "check_portable",
    "function_from_proto",
    "ir_version_of",
    "load_module",
    "module_to_proto",
    "module_to_text",
    "node_to_proto",
    "parse_module",
    "save_module",
]
