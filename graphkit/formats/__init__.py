"""Reads and writes models: binary, text and external data."""

from graphkit.formats.binary.name_references import values_named_by_extras
from graphkit.formats.binary.portable import check_portable
from graphkit.formats.binary.reader import function_from_proto
from graphkit.formats.binary.versions import ir_version_of
from graphkit.formats.binary.writer import function_to_bytes, module_to_proto, node_to_proto
from graphkit.formats.loading import ModelSource, load_module, parse_module
from graphkit.formats.saving import save_module
from graphkit.formats.text.fragments import (
    parse_attribute,
    parse_function,
    parse_graph,
    parse_node,
    parse_nodes,
    parse_tensor,
)
from graphkit.formats.text.printer import module_to_text

__all__ = [
    "ModelSource",
    "check_portable",
    "function_from_proto",
    "function_to_bytes",
    "ir_version_of",
    "load_module",
    "module_to_proto",
    "module_to_text",
    "node_to_proto",
    "parse_attribute",
    "parse_function",
    "parse_graph",
    "parse_module",
    "parse_node",
    "parse_nodes",
    "parse_tensor",
    "save_module",
    "values_named_by_extras",
]
