"""Reads parts of a model from ONNX text syntax. Each reader refuses text after its part."""

from __future__ import annotations

from typing import Any

from graphkit.errors import LoadError
from graphkit.formats.binary.reader import Reader, as_load_errors
from graphkit.formats.external.data_files import DataFolder
from graphkit.formats.text import parser
from graphkit.ir import Function, Graph, Node
from graphkit.ir.doors import stored
from graphkit.ops import plain_attribute
from graphkit.types import Tensor


def parse_graph(text: str) -> Graph:
    """Read `name (float[N] x) => (float[N] y) { ... }`. The graph takes its model's opsets."""
    with as_load_errors():
        return _reader().loose_graph(parser.fragment(text, "graph").graph)


def parse_function(text: str) -> Function:
    """Read `<domain: "local", opset_import: ["" : 22]> name <attrs> (x) => (y) { ... }`.

    With no `opset_import`, the function takes its model's opsets.
    """
    with as_load_errors():
        function = _reader().function(parser.fragment(text, "function").functions[0])
    if not function.opsets:
        stored.leave_opsets_open(function)
    return function


def parse_nodes(text: str) -> list[Node]:
    """Read any number of nodes for `Graph.add_node`, with or without braces around them."""
    with as_load_errors():
        return list(map(_reader().loose_node, parser.fragment(text, "nodes").graph.node))


def parse_node(text: str) -> Node:
    """Read one node for `Graph.add_node`, such as `y = Softmax <axis = 1> (x)`."""
    with as_load_errors():
        return _reader().loose_node(parser.fragment(text, "node").graph.node[0])


def parse_attribute(text: str) -> tuple[str, Any]:
    """Read `axes = [0, 1]` or `alpha: float = @scale`, as a name and a value for a node's attrs."""
    name, value = _attribute(text)
    return name, plain_attribute(value)


def parse_tensor(text: str) -> Tensor:
    """Read `float[2,2] {1, 2, 3, 4}`, whose shape must be concrete. A name before it is ignored."""
    _, value = _attribute(text, "value = ")
    if not isinstance(value, Tensor):
        raise LoadError(f"Expected a tensor such as 'float[2] {{1, 2}}', not {text[:80]!r}.")
    return value


def _attribute(text: str, prefix: str = "") -> tuple[str, Any]:
    with as_load_errors():
        (node,) = parser.fragment(text, "value", prefix).graph.node
        return _reader().loose_attribute(node.attribute[0])


def _reader() -> Reader:
    return Reader(DataFolder(None, defers=True))
