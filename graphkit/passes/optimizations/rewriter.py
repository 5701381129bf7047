"""Tries rules on each node in order, and gives them the questions and edits that they share.

A rule looks back from a node to its producers. It may change how that node's outputs are
computed, but never what any value holds, so names, facts and other readers all stay right.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from graphkit.edit.replacing import remove_unused
from graphkit.ir import Graph, Node, Outlet
from graphkit.ir.changes import edits
from graphkit.ir.core import mutations, naming
from graphkit.ops import ONNX_DOMAIN, AttrRef, as_attributes
from graphkit.passes.optimizations.facts import Facts
from graphkit.types import Array, DType, Shape, Tensor, ValueType

MAX_GROWTH = 64 * 1024
"""The most bytes of constants that one rewrite may add, beyond those that it frees."""
MAX_TOTAL_GROWTH = 16 * 1024 * 1024

Apply: TypeAlias = Callable[["Rewriter", Node], bool]
Operand: TypeAlias = Outlet | Array | None


@attrs.frozen
class Rule:
    """A rewrite, which says whether it fired, and the operators to try it on; none means all."""

    op_types: tuple[str, ...]
    apply: Apply


def rule(*op_types: str) -> Callable[[Apply], Rule]:
    """Make a function a rule for some standard operators."""
    return lambda apply: Rule(op_types, apply)


class Rewriter:
    """Applies some rules, within one budget for the growth of the model's constants."""

    def __init__(self, rules: Sequence[Rule], variables: Container[Outlet]) -> None:
        self._rules, self._variables = rules, variables
        self._rules_by_op: dict[str, list[Apply]] = {}
        self._budget = MAX_TOTAL_GROWTH
        self._reset()

    def _reset(self) -> None:
        self.facts = Facts(self._variables)
        self._changed = False
        self._pending: list[Node] = []
        self._matchable: set[Node] = set()
        self._seen: dict[Hashable, Node] = {}
        self._places: dict[Graph, dict[Outlet, list[int]]] = {}

    def sweep(self, root: Graph) -> bool:
        """Go once through a main graph or function and its subgraphs. True if anything changed."""
        self._reset()
        self._sweep(root)
        return self._changed

    def revisit(self, nodes: Sequence[Node]) -> None:
        """Have the sweep go next through some nodes that a rule has put in its path."""
        self._pending += reversed(nodes)

    def _sweep(self, graph: Graph) -> None:
        depth = len(self._pending)
        self.revisit(graph.nodes)
        while len(self._pending) > depth:
            node = self._pending.pop()
            while node._graph is not None and self._visit(node):
                self._changed = True

    def _visit(self, node: Node) -> bool:
        is_plain = node.is_op(node.op_type) and AttrRef not in map(type, node._attrs.values())
        if node.subgraphs:
            # Rules come first, so that no time goes on a branch that is never taken.
            if is_plain and self._try_rules(node, self._rules_named(node.op_type)):
                return True
            for subgraph in node.subgraphs if node.is_op(node.op_type) else ():
                self._sweep(subgraph)
            self.facts.infer(node)
            return False
        if not self.facts.infer(node) or not is_plain:
            return False
        self._matchable.add(node)
        return self._try_rules(node, self._rules_for(node.op_type))

    def _try_rules(self, node: Node, rules: Iterable[Apply]) -> bool:
        return any(apply(self, node) for apply in rules)

    def _rules_named(self, op_type: str) -> list[Apply]:
        return [each.apply for each in self._rules if op_type in each.op_types]

    def _rules_for(self, op_type: str) -> list[Apply]:
        if op_type not in self._rules_by_op:
            self._rules_by_op[op_type] = [
                each.apply for each in self._rules if not each.op_types or op_type in each.op_types
            ]
        return self._rules_by_op[op_type]

    # Questions

    def shape(self, value: Outlet) -> Shape | None:
        """A value's shape, in numbers and symbols."""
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

    def integers(self, node: Node, name: str, index: int) -> list[int] | None:
        """A list that is an attribute in old opsets and an input in new; empty if it is omitted."""
        if name in node._attrs:
            return list(node._attrs[name])
        if node.input(index) is None:
            return []
        array = self.array(node.input(index))
        return None if array is None else [int(number) for number in array.ravel()]

    def source(self, reader: Node, value: Outlet | None, *op_types: str) -> Node | None:
        """The producer of a value, if it is one of these operators and in the reader's graph."""
        node = None if value is None else value.producer
        if node is None or node.op_type not in op_types or node not in self._matchable:
            return None
        return node if node._graph is reader._graph and len(node._outputs) == 1 else None

    def sole_source(self, reader: Node, value: Outlet | None, *op_types: str) -> Node | None:
        """Like `source`, if the value has no reader but this one, so that its producer can go."""
        node = self.source(reader, value, *op_types)
        return node if node and value is not None and is_read_only_by(value, reader) else None

    def earlier(self, key: Hashable, node: Node) -> Node | None:
        """The node last noted under a key, if it is still there and `node` may read its outputs."""
        other = self._seen.get(key)
        if other is None or other is node:
            return None
        return other if any(other._graph is g for g in naming.enclosing(node.graph)) else None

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

    # Edits. Those that rules end with return True if they were made.

    def constant(self, graph: Graph, before: Node | None, tensor: Tensor, name: str) -> Outlet:
        """Add an initializer, or in a function a Constant node."""
        value = Outlet(naming.free_name(graph, name))
        if graph._accepts_initializers:
            mutations.enter(graph, value)
            mutations.set_initializer(value, tensor)
        else:
            node = Node._wired("Constant", ONNX_DOMAIN, "", [], [value], {"value": tensor})
            mutations.insert_node(graph, node, before)
            self.facts.infer(node)
        return value

    def become(
        self,
        node: Node,
        op_type: str,
        operands: Sequence[Operand],
        attributes: Mapping[str, Any] | None = None,
        named_after: Node | None = None,
    ) -> bool:
        """Compute a node's output in another way. It may take an absorbed node's name."""
        graph, read = node.graph, node.reads
        schema = graph._tree.find_schema(ONNX_DOMAIN, op_type)
        is_shadowed = graph._tree.find_function((ONNX_DOMAIN, op_type, node.overload)) is not None
        if schema is None or not schema.is_standard or is_shadowed or len(node._outputs) != 1:
            return False
        stem = node.outputs[0].name
        inputs = [
            self.constant(graph, node, Tensor.wrap(x), f"{stem}_{schema.input_at(index).name}")
            if isinstance(x, np.ndarray)
            else x
            for index, x in enumerate(operands)
        ]
        while inputs and inputs[-1] is None:
            inputs.pop()
        mutations.set_operator(node, op_type, ONNX_DOMAIN)
        mutations.set_inputs(node, inputs)
        mutations.set_attributes(node, as_attributes(schema, attributes or {}))
        for value in inputs if graph.parent is not None else ():
            naming.unshadow(graph, value)
        remove_unused(read)
        if named_after is not None and named_after._graph is None:
            mutations.set_node_name(node, named_after.name, named_after.label)
            node.doc = named_after.doc or node.doc
            node.metadata = {**node.metadata, **named_after.metadata}
        return True

    def forward(self, node: Node, *values: Outlet | None) -> bool:
        """Remove a node whose outputs equal some earlier values."""
        pairs = [
            (old, new)
            for old, new in zip(node._outputs, values, strict=False)
            if old is not None and new is not None
        ]
        if not all(_can_stand_for(old, new) for old, new in pairs):
            # A graph's output needs a name of its own, so a copy is the least that will do.
            is_needed = node.op_type != "Identity" and allows(node, "Identity", self._type(node))
            return is_needed and self.become(node, "Identity", values[:1])
        for old, new in pairs:
            redirect(old, new)
            if old.is_output:
                self._hand_over_output(old, new)
        read = node.reads
        edits.remove(node)
        remove_unused(read)
        return True

    def fold(self, node: Node, tensors: Sequence[Tensor]) -> bool:
        """Replace a node with the constants that it computes."""
        graph, read = node.graph, node.reads
        used = [value for value in node._outputs if value is not None and value.is_used]
        # Not every runtime takes an initializer as an output.
        if not graph._accepts_initializers or any(value.is_output for value in used):
            if node.op_type == "Constant":
                return False
            if len(tensors) == 1 and allows(node, "Constant", tensors[0].type):
                return self.become(node, "Constant", [], {"value": tensors[0]})
            if not graph._accepts_initializers:
                return False
        edits.fold(node, tensors)
        for value in used:
            self.facts.forget(value)
            if value._declared is not None and not value.is_output:
                mutations.set_declared(value, None)
        remove_unused(read)
        return True

    def _type(self, node: Node) -> ValueType | None:
        value = node._outputs[0]
        return None if value is None else self.facts[value].type

    def _hand_over_output(self, old: Outlet, new: Outlet) -> None:
        graph, name = old.graph, old.name
        if graph not in self._places:
            self._places[graph] = {}
            for index, value in enumerate(graph._outputs):
                self._places[graph].setdefault(value, []).append(index)
        places = self._places[graph]
        places[new] = places.pop(old)
        for index in places[new]:
            mutations.splice_outputs(graph, index, index + 1, [new])
        mutations.set_name(old, naming.fresh_name(graph, name))
        mutations.set_name(new, name)
        mutations.set_declared(new, old._declared)
        for field in ("_doc", "_metadata", "_extras"):
            graph._tree.set(new, field, getattr(old, field))


def redirect(old: Outlet, new: Outlet) -> None:
    """Make the nodes that read one value read an earlier one."""
    for node, index in list(old._uses):
        mutations.set_input(node, index, new)
        if node._graph is not new._graph:
            naming.unshadow(node.graph, new)


def is_read_only_by(value: Outlet, reader: Node) -> bool:
    """Whether a value would be dead without one node."""
    if value.is_output or len(value._uses) > len(reader._inputs):
        return False
    return all(node is reader for node, _ in value._uses)


def allows(node: Node, op_type: str, type_: ValueType | None) -> bool:
    """Whether an operator can give a type at the opset of a node's graph."""
    schema = node.graph._tree.find_schema(ONNX_DOMAIN, op_type)
    return schema is not None and (type_ is None or schema.outputs[0].accepts(type_.signature))


def either_order(node: Node) -> list[tuple[Outlet, Outlet]]:
    """The two operands of a commutative node, both ways round."""
    first, second = node.inputs
    return [(first, second), (second, first)]


def _can_stand_for(old: Outlet, new: Outlet) -> bool:
    """Whether `new` can take over from `old`, with its name if that is an output's."""
    if not old.is_output:
        return True
    graph = old.graph
    is_free = new._graph is graph and new.producer is not None and not new.is_output
    return is_free and set(old._output_of) == {graph} and old.name not in graph._nested_names
