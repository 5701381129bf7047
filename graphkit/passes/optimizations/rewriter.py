"""Tries rewrites on each node in order, and answers the questions that they share.

A rewrite looks back from a node to its producers. It may change how that node's outputs are
computed, but never what any value holds, so names, facts and other readers all stay right.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from graphkit.edit.patch import Patch, needs_copy, remove_unused
from graphkit.ir import Function, Graph, Node, Outlet
from graphkit.ir.doors import editing, looking, unchecked
from graphkit.ops import (
    AttrRef,
    OpSchema,
    Trait,
    as_attributes,
    draws_random_numbers,
    has_trait,
    integers_argument,
)
from graphkit.passes.optimizations.facts import Facts
from graphkit.types import Array, DType, Shape, Tensor, ValueType

MAX_GROWTH = 64 * 1024
"""The most bytes of constants that one rewrite may add, beyond those that it frees."""
MAX_TOTAL_GROWTH = 16 * 1024 * 1024

Apply: TypeAlias = Callable[["Rewriter", Node], bool]
Operand: TypeAlias = Outlet | Array | None


@attrs.frozen
class Rewrite:
    """A function that says whether it changed a node, and the operators to try it on."""

    op_types: tuple[str, ...]
    trait: Trait
    apply: Apply

    def covers(self, schema: OpSchema) -> bool:
        """Whether to try it on an operator."""
        if self.op_types or self.trait:
            is_named = schema.name in self.op_types or has_trait(schema, self.trait)
            return is_named and schema.is_standard
        return Trait.CONTROL_FLOW not in schema.traits


def rewrites(*op_types: str, trait: Trait = Trait.NONE) -> Callable[[Apply], Rewrite]:
    """Have a function tried on the standard operators that are named or have a trait.

    With neither, it is tried on all but control flow, and on ONNX Runtime's own.
    """
    return lambda apply: Rewrite(op_types, trait, apply)


class Rewriter:
    """Applies some rewrites, within one budget for the growth of the model's constants."""

    def __init__(self, chosen: Sequence[Rewrite], variables: Container[Outlet]) -> None:
        self.facts = Facts(variables)
        self._rewrites = chosen
        self._by_operator: dict[OpSchema, list[Apply]] = {}
        self._budget = MAX_TOTAL_GROWTH
        self._changed = False
        self._pending: list[Node] = []
        self._matchable: set[Node] = set()
        """The nodes that have facts, are standard and hold no graph or attribute reference."""
        self._seen: dict[Hashable, Node] = {}

    def sweep(self, root: Graph) -> bool:
        """Go once through a main graph or function and its subgraphs. True if anything changed."""
        self._changed, self._seen = False, {}
        self._sweep(root)
        return self._changed

    def revisit(self, nodes: Sequence[Node]) -> None:
        """Have the sweep go next through some nodes that a rewrite has put in its path."""
        self._pending += reversed(nodes)

    def _sweep(self, graph: Graph) -> None:
        depth = len(self._pending)
        self.revisit(graph.nodes)
        while len(self._pending) > depth:
            node = self._pending.pop()
            while editing.is_live(node) and self._visit(node):
                self._changed = True

    def _visit(self, node: Node) -> bool:
        schema = node.schema
        if schema is None or not schema.is_standard:
            is_typed = self.facts.infer(node) and all(
                value is None or self.facts[value].shape is not None for value in node.outputs
            )
            if schema is None or not schema.is_vendors or not is_typed:
                return False
            is_plain = AttrRef not in map(type, node.attrs.stored.values())
            return is_plain and self._try_rewrites(node, schema)
        # Until something changes, a node's facts from the last sweep are the best there are.
        if not self._changed and node in self._matchable:
            return self._try_rewrites(node, schema)
        is_plain = AttrRef not in map(type, node.attrs.stored.values())
        if node.subgraphs:
            # Rewrites come first, so that no time goes on a branch that is never taken.
            if is_plain and self._try_rewrites(node, schema):
                return True
            for subgraph in node.subgraphs:
                self._sweep(subgraph)
        if not self.facts.infer(node) or not is_plain or node.subgraphs:
            return False
        self._matchable.add(node)
        return self._try_rewrites(node, schema)

    def _try_rewrites(self, node: Node, schema: OpSchema) -> bool:
        if (tried := self._by_operator.get(schema)) is None:
            tried = [rewrite.apply for rewrite in self._rewrites if rewrite.covers(schema)]
            self._by_operator[schema] = tried
        for apply in tried:  # noqa: SIM110 (a generator would cost more than most rewrites)
            if apply(self, node):
                return True
        return False

    # Questions

    def shape(self, value: Outlet) -> Shape | None:
        """A value's shape, in numbers and names."""
        return self.facts[value].shape

    def dtype(self, value: Outlet) -> DType | None:
        """A value's element type."""
        return self.facts[value].dtype

    def tensor(self, value: Outlet | None) -> Tensor | None:
        """The contents of a dense constant, not yet read."""
        tensor = None if value is None else self.facts[value].tensor
        return tensor if isinstance(tensor, Tensor) else None

    def array(self, value: Outlet | None) -> Array | None:
        """A value's contents, if they are the same on every run."""
        return None if value is None else self.facts[value].array

    def scalar(self, value: Outlet | None, max_rank: int) -> float | None:
        """The number in a constant that has one element and at most this rank."""
        tensor = self.tensor(value)
        if tensor is None or tensor.size != 1 or len(tensor.shape) > max_rank:
            return None
        return float(tensor.numpy().item())

    def integers(self, node: Node, name: str) -> list[int] | None:
        """An argument that lists integers, if it is the same on every run; empty if omitted."""
        return integers_argument(node, name, self.array)

    def is_deterministic(self, node: Node) -> bool:
        """Whether a node draws no random numbers."""
        schema, inputs = node.schema, self.facts.of_inputs(node)
        return schema is not None and not draws_random_numbers(schema, node.attrs.stored, inputs)

    def source(
        self, reader: Node, value: Outlet | None, *op_types: str, trait: Trait | None = None
    ) -> Node | None:
        """The producer of a value, if it is such an operator and in the reader's graph."""
        node = None if value is None else value.producer
        if node is None or not (
            node.op_type in op_types or (trait and has_trait(node.schema, trait))
        ):
            return None
        is_near = node in self._matchable and node.graph is reader.graph
        return node if is_near and len(node.outputs) == 1 else None

    def sole_source(
        self, reader: Node, value: Outlet | None, *op_types: str, trait: Trait | None = None
    ) -> Node | None:
        """Like `source`, if the value has no reader but this one, so that its producer can go."""
        node = self.source(reader, value, *op_types, trait=trait)
        return node if node and value is not None and is_read_only_by(value, reader) else None

    def can_absorb(self, last: Node, nodes: Sequence[Node]) -> bool:
        """Whether some nodes are plain ones in the graph of the last, and would all go with it."""
        return all(
            node in self._matchable
            and node.graph is last.graph
            and (node is last or all(_is_read_within(value, nodes) for value in node.outputs))
            for node in nodes
        )

    def earlier(self, key: Hashable, node: Node) -> Node | None:
        """The node last noted under a key, if it is still there and `node` may read its outputs."""
        other = self._seen.get(key)
        if other is None or other is node or not editing.is_live(other):
            return None
        return other if other.graph in editing.enclosing(node.graph) else None

    def note(self, key: Hashable, node: Node) -> None:
        """Remember a node for `earlier`."""
        self._seen[key] = node

    def affords(self, size: int, reader: Node, replaced: Iterable[Outlet | None] = ()) -> bool:
        """Whether `size` bytes of constants may take the place of some that a node reads."""
        for value in dict.fromkeys(replaced):
            tensor = self.tensor(value)
            if value is not None and tensor is not None and is_read_only_by(value, reader):
                size -= tensor.nbytes
        if size > min(MAX_GROWTH, self._budget):
            return False
        self._budget -= max(size, 0)
        return True

    # Each of these patches a node if that is possible and gains something, and says if it did.

    def become(
        self,
        node: Node,
        op_type: str,
        operands: Sequence[Operand],
        arguments: Mapping[str, Any] | None = None,
        named_after: Node | None = None,
    ) -> bool:
        """Compute a node's output in another way. It may take an absorbed node's name.

        Each of `arguments` becomes an attribute or an input, as the opset has it.
        """
        schema = editing.find_schema(node.graph, op_type)
        if schema is None or not schema.is_standard or len(node.outputs) != 1:
            return False
        operands, attributes = editing.place_options(schema, operands, dict(arguments or {}))
        patch, read, stem = Patch(node), node.reads, node.outputs[0].name
        inputs = [
            patch.add_constant(Tensor.wrap(x), f"{stem}_{schema.input_at(index).name}")
            if isinstance(x, np.ndarray)
            else x
            for index, x in enumerate(operands)
        ]
        for constant in patch.added:
            self.facts.infer(constant)
        patch.become(op_type, *inputs, **as_attributes(schema, attributes))
        remove_unused(read)
        if named_after is not None and not editing.is_live(named_after):
            patch.inherit(named_after, overrule=True)
        return True

    def learn(self, patch: Patch) -> None:
        """Work out the facts of the nodes that a patch has added."""
        for node in patch.added:
            if node.outputs[0] not in self.facts:
                self.facts.infer(node)

    def finish(
        self, patch: Patch, op_type: str, operands: Sequence[Operand], arguments: Mapping[str, Any]
    ) -> bool:
        """`become`, for a node before which a patch has added others. These are tried next."""
        self.learn(patch)
        self.revisit(list(patch.added))
        return self.become(patch.node, op_type, operands, arguments)

    def forward(self, node: Node, *values: Outlet | None) -> bool:
        """Remove a node whose outputs equal some earlier values."""
        pairs = list(zip(node.outputs, values, strict=False))
        if any(old is not None and new is not None and needs_copy(old, new) for old, new in pairs):
            # A graph's output needs a name of its own, so a copy is the least that will do.
            type_ = None if pairs[0][0] is None else self.facts[pairs[0][0]].type
            is_needed = node.op_type != "Identity" and allows(node, "Identity", type_)
            return is_needed and self.become(node, "Identity", values[:1])
        Patch(node).replace(pairs)
        return True

    def fold(self, node: Node, tensors: Sequence[Tensor]) -> bool:
        """Replace a node with the constants that it computes."""
        used = [value for value in node.outputs if value is not None and value.is_used]
        in_function = isinstance(node.graph, Function)
        # Not every runtime takes an initializer as an output.
        if in_function or any(value.is_output for value in used):
            if node.op_type == "Constant":
                return False
            if len(tensors) == 1 and allows(node, "Constant", tensors[0].type):
                return self.become(node, "Constant", [], {"value": tensors[0]})
            if in_function:
                return False
        Patch(node).fold(tensors)
        for value in used:
            self.facts.pop(value, None)
            if editing.stated_type(value) is not None and not value.is_output:
                unchecked.set_declared(value, None)
        return True


def is_read_only_by(value: Outlet, reader: Node) -> bool:
    """Whether a value would be dead without one node."""
    uses = looking.uses(value)
    if value.is_output or len(uses) > len(reader.inputs):
        return False
    return all(node is reader for node, _ in uses)


def _is_read_within(value: Outlet | None, nodes: Sequence[Node]) -> bool:
    return value is None or (
        not value.is_output and all(reader in nodes for reader, _ in looking.uses(value))
    )


def allows(node: Node, op_type: str, type_: ValueType | None) -> bool:
    """Whether an operator can give a type at the opset of a node's graph."""
    schema = editing.find_schema(node.graph, op_type)
    if schema is None or schema.is_vendors:
        return False
    return type_ is None or schema.outputs[0].accepts(type_.signature)


def either_order(node: Node) -> list[tuple[Outlet, Outlet]]:
    """The two operands of a commutative node, both ways round."""
    first, second = node.inputs
    return [(first, second), (second, first)]
