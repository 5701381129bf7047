"""Finds the nodes whose weights can be quantised."""

from __future__ import annotations

import enum
from collections.abc import Iterator

import attrs
import numpy as np

from graphkit.ir import Graph, Node, Outlet
from graphkit.ir.doors import looking
from graphkit.types import FLOAT16, FLOAT32, Array, Tensor

LAYER_OPS = ("Conv", "Gather", "Gemm", "MatMul")

_LEAST_TABLE_SIZE = 4096
_LEAST_TABLE_WIDTH = 16
"""Smaller tables save little, and are more often lists of exact numbers than embeddings."""


class Kind(enum.Enum):
    """What a layer does with its weights."""

    PRODUCT = enum.auto()
    CONVOLUTION = enum.auto()
    TABLE = enum.auto()


@attrs.frozen
class Layer:
    """A node that reads constant weights."""

    node: Node
    kind: Kind
    stored: Outlet
    """The constant, which may reach the node through Identity and Transpose."""
    axis: int
    """Its axis of output channels, or a table's axis of entries."""

    @property
    def tensor(self) -> Tensor:
        """The stored weights."""
        assert isinstance(self.stored.tensor, Tensor)
        return self.stored.tensor

    @property
    def rows(self) -> Array:
        """The weights as a matrix with a row for each channel."""
        array = self.tensor.numpy()
        return array.T if self.axis else array.reshape(len(array), -1)

    @property
    def is_depthwise(self) -> bool:
        """Whether it is a convolution that takes each of several channels to one channel."""
        count, depth = self.tensor.shape[:2]
        groups = self.node.attrs.get("group", 1) if self.kind is Kind.CONVOLUTION else 0
        return depth == 1 and groups == count > 1


def find_layers(main: Graph, is_four_bit: bool) -> Iterator[Layer]:
    """The layers of a graph and its subgraphs that a mode can quantise."""
    for node in main.all_nodes():
        layer = as_layer(node) if node.is_op(*LAYER_OPS) and not looking.failure(node) else None
        if layer is None or (is_four_bit and layer.kind is Kind.CONVOLUTION):
            continue
        takes_halves = is_four_bit or layer.kind is Kind.TABLE
        if layer.tensor.dtype == FLOAT32 or (takes_halves and layer.tensor.dtype == FLOAT16):
            array = layer.tensor.numpy()
            if np.isfinite(array.min()) and np.isfinite(array.max()):
                yield layer


def as_layer(node: Node) -> Layer | None:
    """One of `LAYER_OPS` as a layer, if it has constant weights of a suitable shape."""
    stored, axis = _source(node.inputs[0 if node.is_op("Gather") else 1])
    if not isinstance(tensor := stored.tensor, Tensor) or not tensor.size:
        return None
    if node.is_op("Conv"):
        return Layer(node, Kind.CONVOLUTION, stored, 0) if len(tensor.shape) > 2 else None
    if len(tensor.shape) != 2:
        return None
    if node.is_op("Gather"):
        is_large = tensor.size >= _LEAST_TABLE_SIZE and tensor.shape[1 - axis] >= _LEAST_TABLE_WIDTH
        is_lookup = node.attrs.get("axis", 0) in (0, -2)
        return Layer(node, Kind.TABLE, stored, axis) if is_large and is_lookup else None
    axis = axis if node.attrs.get("transB") else 1 - axis
    # With one term there is no sum: positions times frequencies, say, which need all their digits.
    return Layer(node, Kind.PRODUCT, stored, axis) if tensor.shape[1 - axis] > 1 else None


def _source(value: Outlet) -> tuple[Outlet, int]:
    """What a value is a view of, and which axis of that is its first."""
    axis = 0
    while (node := value.producer) is not None:
        if node.is_op("Transpose") and len(value.shape or ()) == 2:
            axis ^= tuple(node.attrs.get("perm") or (1, 0)) == (1, 0)
        elif not node.is_op("Identity"):
            break
        value = node.inputs[0]
    return value, axis


def final_readers(value: Outlet) -> Iterator[Node | None]:
    """The nodes that read a constant or a view of it, and None for a graph that returns one."""
    if value.is_output:
        yield None
    for node, _ in looking.uses(value):
        if node.is_op("Identity", "Transpose"):
            yield from final_readers(node.outputs[0])
        else:
            yield node


def sole_reader(value: Outlet, op_type: str) -> Node | None:
    """The one node that takes a value, if it is of some operator and in the same graph."""
    readers = [node for node, _ in looking.uses(value)]
    is_sole = len(readers) == 1 and not value.is_output and readers[0].graph is value.graph
    return readers[0] if is_sole and readers[0].is_op(op_type) else None
