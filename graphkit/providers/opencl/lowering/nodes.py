"""Reads nodes whose shapes are known, as they are by the time that they are lowered."""

from __future__ import annotations

from typing import cast

from graphkit.ir import Node, Outlet
from graphkit.ir.matching import inferred
from graphkit.ops import input_named, integers_argument
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.types import DType, Tensor


# These are asked so often that a call of `cast` would show.
def shape_of(value: Outlet | View) -> tuple[int, ...]:
    """The sizes of a tensor."""
    return value.shape  # type: ignore[return-value]


def dtype_of(outlet: Outlet) -> DType:
    """The element type of a tensor."""
    return outlet.dtype  # type: ignore[return-value]


def tensor_of(outlet: Outlet | None) -> Tensor | None:
    """The contents of a constant, else None."""
    return None if outlet is None else outlet.tensor  # type: ignore[return-value]


def input_of(node: Node, index: int = 0) -> Outlet:
    """A required input."""
    return node.input(index)  # type: ignore[return-value]


def output_of(node: Node, index: int = 0) -> Outlet:
    """A required output."""
    return node.outputs[index]  # type: ignore[no-any-return]


def given_inputs(node: Node) -> list[Outlet]:
    """The inputs that are not omitted."""
    return node.reads


def given_outputs(node: Node) -> list[Outlet]:
    """The outputs that are not omitted."""
    return [outlet for outlet in node.outputs if outlet is not None]


def has_constant_structure(node: Node, target: Target) -> bool:
    """Whether the inputs that decide the node's shapes and loops are constants."""
    assert node.schema is not None
    outlets = map(node.input, node.schema.structural_inputs)
    return all(outlet is None or outlet.tensor is not None for outlet in outlets)


def has_known_structure(node: Node, target: Target) -> bool:
    """As `has_constant_structure`, but integers that follow from traced sizes will do too."""
    assert node.schema is not None
    outlets = [v for v in map(node.input, node.schema.structural_inputs) if v is not None]
    return all(each.tensor is not None or _traced_integers(each) is not None for each in outlets)


def known_integers(node: Node, name: str) -> list[int]:
    """An argument that lists integers, of a node that `has_known_structure`."""
    source = input_named(node, name)
    traced = None if source is None or source.tensor is not None else _traced_integers(source)
    return (integers_argument(node, name) if traced is None else traced) or []


def _traced_integers(outlet: Outlet) -> list[int] | None:
    elements = inferred(outlet).elements
    if elements is None or not all(isinstance(element, int) for element in elements):
        return None
    return cast("list[int]", list(elements))


def constant_number(outlet: Outlet | None) -> float | None:
    """The value of a constant with one element, else None."""
    tensor = tensor_of(outlet)
    return None if tensor is None or tensor.size != 1 else float(tensor.numpy().item())
