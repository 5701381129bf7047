"""Reads nodes whose shapes are known, as they are by the time that they are lowered."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from graphkit.types import DType, Tensor, TensorType

if TYPE_CHECKING:
    from graphkit.ir import Node, Outlet


def shape_of(outlet: Outlet) -> tuple[int, ...]:
    """The sizes of a tensor."""
    return cast("tuple[int, ...]", outlet.shape)


def dtype_of(outlet: Outlet) -> DType:
    """The element type of a tensor."""
    return cast("TensorType", outlet.type).dtype


def tensor_of(outlet: Outlet | None) -> Tensor | None:
    """The contents of a constant, else None."""
    return None if outlet is None else cast("Tensor | None", outlet.tensor)


def optional_input(node: Node, index: int) -> Outlet | None:
    """An input, or None if it is omitted."""
    return node.input(index)


def input_of(node: Node, index: int = 0) -> Outlet:
    """A required input."""
    return cast("Outlet", node.input(index))


def output_of(node: Node, index: int = 0) -> Outlet:
    """A required output."""
    return cast("Outlet", node.outputs[index])


def given_inputs(node: Node) -> list[Outlet]:
    """The inputs that are not omitted."""
    return [outlet for outlet in node.inputs if outlet is not None]


def given_outputs(node: Node) -> list[Outlet]:
    """The outputs that are not omitted."""
    return [outlet for outlet in node.outputs if outlet is not None]


def is_op(node: Node | None, *op_types: str) -> bool:
    """Whether a node is one of these standard operators."""
    return node is not None and node.is_op(*op_types)


def version_of(node: Node) -> int:
    """The opset in which the node's form of its operator appeared."""
    assert node.schema is not None
    return node.schema.since_version


def integers(node: Node, attribute: str, index: int) -> list[int] | None:
    """A list that older opsets give as an attribute and newer ones as a constant input."""
    outlet = optional_input(node, index)
    listed = node.attrs.get(attribute) if outlet is None else outlet.value
    if listed is None:
        return None
    return [int(number) for number in (listed if outlet is None else listed.reshape(-1))]


def constant_number(outlet: Outlet | None) -> float | None:
    """The value of a constant with one element, else None."""
    tensor = tensor_of(outlet)
    return None if tensor is None or tensor.size != 1 else float(tensor.numpy().item())
