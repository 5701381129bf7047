"""The one way in which passes, conversions and rewrites change a graph's nodes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import numpy as np

from graphkit.ir import Function, Graph, Node, Outlet
from graphkit.ir.doors import editing, unchecked
from graphkit.ops import ONNX_DOMAIN, as_attributes
from graphkit.types import Tensor

Operand: TypeAlias = Any
"""An outlet, None for an omitted input, or an array or list of integers to make a constant of."""


class Patch:
    """Changes a graph at one place: a node, or else the graph's end.

    New nodes go just before that place. Then the node is either rebuilt where it stands, keeping
    its outlets (`become`, `rewire`, `fold`), or replaced by other values (`hand_over`, `replace`).
    Each step takes effect at once, and the `edit()` block around it checks and undoes them all.
    Only `building` infers types, so a step may leave the graph invalid until a later one.
    """

    __slots__ = ("_place", "_spare", "added", "graph")

    def __init__(self, place: Node | Graph) -> None:
        self._place = place if isinstance(place, Node) else None
        self.graph = place.graph if isinstance(place, Node) else place
        self.added: dict[Node, None] = {}
        """The new nodes, in order."""
        self._spare: list[Outlet] = []
        """Values for `replace` to remove if nothing reads them by then."""

    @staticmethod
    def after(value: Outlet) -> Patch:
        """A patch at the first place where a value can be read."""
        graph, producer = value.graph, value.producer
        following = editing.next_node(producer) if producer else next(iter(graph.nodes), None)
        return Patch(following or graph)

    @property
    def node(self) -> Node:
        """The node that is patched."""
        assert self._place is not None
        return self._place

    # Adding

    def add(
        self, op_type: str, /, *operands: Operand, into: Outlet | None = None, **attributes: Any
    ) -> Outlet:
        """Add a standard node with one output: a new one, or `into` if that has no producer."""
        inputs = [self._outlet(operand) for operand in operands]
        output = Outlet(unchecked.fresh_name(self.graph, op_type)) if into is None else into
        stored = as_attributes(None, attributes)
        node = editing.add_node(self.graph, self._place, op_type, inputs, output, stored)
        self.added[node] = None
        return output

    def add_constant(self, tensor: Tensor, name: str = "") -> Outlet:
        """Add an initializer, or in a function a Constant node."""
        graph = self.graph
        value = Outlet(editing.free_name(graph, name or unchecked.fresh_name(graph, "const")))
        if isinstance(graph, Function):
            return self.add("Constant", into=value, value=tensor)
        editing.enter(graph, value)
        unchecked.set_initializer(value, tensor)
        self._spare.append(value)
        return value

    def building(self) -> AbstractContextManager[None]:
        """A block in which the fluent builder, with its checks, adds to this patch."""
        return editing.building_at(self.graph, self._place, self.added)

    def inline(self, body: Graph, attributes: Mapping[str, Any] | None = None) -> list[Any]:
        """Add a function on the node's inputs, or a branch of the node, and return its results.

        `attributes` are those that a function's body sees. A result is None if it is an input that
        the node omits, or an optional output that the body does not compute.
        """
        node, graph = self.node, self.graph

        def captured(value: Outlet) -> Outlet:
            editing.check_visible(graph, value)
            return value

        arguments = {formal: node.input(index) for index, formal in enumerate(body.inputs)}
        cloner = unchecked.Cloner(arguments, outside=captured, bound=attributes)
        if body.owner is node:
            # With the branches gone first, their values can keep their names.
            self._spare += node.captures
            editing.set_attributes(node, {})
        else:
            cloner.prefix = f"{node.name or node.op_type}/"
        for value in body.initializers:
            assert isinstance(value.initializer, Tensor)
            cloner.values[value] = self.add_constant(value.initializer, value.name)
        copies = [cloner.node(member, graph, node) for member in body.nodes]
        self.added.update(dict.fromkeys(copies))
        for copy in with_nested(copies):
            editing.admit(copy, copy.inputs)
        return [cloner.value(result) if result.is_defined else None for result in body.outputs]

    # Rebuilding the node

    def become(self, op_type: str, /, *operands: Operand, **attributes: Any) -> None:
        """Turn the node into a call of another standard operator."""
        editing.set_operator(self.node, op_type, ONNX_DOMAIN)
        editing.set_attributes(self.node, as_attributes(None, attributes))
        self.rewire(*operands)

    def rewire(self, *operands: Operand) -> None:
        """Replace all the inputs. A constant goes with its last reader."""
        before = list(self.node.inputs)
        inputs = [self._outlet(operand) for operand in operands]
        while inputs and inputs[-1] is None:
            inputs.pop()
        editing.set_inputs(self.node, inputs)
        editing.admit(self.node, inputs)
        remove_unused(filter(_is_constant, before))

    def set_input(self, index: int, operand: Operand) -> None:
        """Replace one input, which may be past the end."""
        node, old, new = self.node, self.node.input(index), self._outlet(operand)
        if old is None or new is None:
            count = max(index + 1, len(node.inputs))
            self.rewire(*(new if at == index else node.input(at) for at in range(count)))
        else:
            editing.set_input(node, index, new)
            editing.admit(node, [new])
            remove_unused(filter(_is_constant, [old]))

    def set(self, **changes: Any) -> None:
        """Set attributes; None unsets one."""
        kept = {k: v for k, v in self.node.attrs.stored.items() if changes.get(k, v) is not None}
        editing.set_attributes(self.node, kept | as_attributes(None, changes))

    def set_outputs(self, outputs: Sequence[Outlet | None]) -> None:
        """Replace the outputs. One that is dropped but still read needs a new producer."""
        editing.set_outputs(self.node, outputs)

    def follow(self, op_type: str, *operands: Operand, index: int = 0, **attributes: Any) -> Outlet:
        """Pass an output through one more node, which takes over its outlet.

        Returns the new outlet between the two.
        """
        outputs = self.node.outputs
        result, inner = outputs[index], Outlet(unchecked.fresh_name(self.graph, self.node.op_type))
        outputs[index] = inner
        self.set_outputs(outputs)
        Patch.after(inner).add(op_type, inner, *operands, into=result, **attributes)
        return inner

    def fold(self, tensors: Sequence[Tensor]) -> None:
        """Remove the node, and turn its outputs into initializers. A function can have none."""
        read = self.node.reads
        editing.fold(self.node, tensors)
        remove_unused(read)

    def inherit(self, other: Node, *, overrule: bool = False) -> None:
        """Give the node the name and notes of another that it stands for, where it has none."""
        node = self.node
        if overrule or (other.name and not node.name):
            if editing.is_live(other):
                node.name = editing.free_node_name(self.graph, other.name)
            else:
                editing.set_node_name(node, other.name, other.label)
        _merge_notes(node, other, overrule)

    # Replacing the node

    def hand_over(self, old: Outlet, new: Outlet) -> None:
        """Have whatever reads or returns `old` take an equal value instead.

        A graph's output keeps its name, notes and declared type, through an Identity if it must.
        Otherwise the name and notes go to `new` only if this patch computes it.
        """
        if new is old:
            return
        is_added = new.producer in self.added
        heir = new if is_added and not new.is_output else None
        editing.redirect(old, new)
        for graph in dict.fromkeys(editing.graphs_returning(old)):
            result = new
            if not _can_return(graph, old, new, is_added):
                result = (self if graph is self.graph else Patch(graph)).add("Identity", new)
            own = editing.stated_type(result) if is_added else None
            unchecked.set_declared(result, editing.stated_type(old) or own)
            editing.replace_output(graph, old, result)
            heir = result if graph is old.graph else heir
        if heir is not None:
            editing.pass_name(old, heir)
            _merge_notes(heir, old, overrule=not is_added)

    def replace(self, pairs: Iterable[tuple[Outlet | None, Outlet | None]]) -> None:
        """Hand each old value over to its new one, and remove whatever that leaves unused."""
        for old, new in pairs:
            if old is not None and new is not None:
                self.hand_over(old, new)
                self._spare += new, old
        remove_unused([*self._spare, *(value for node in self.added for value in node.outputs)])

    def _outlet(self, operand: Operand) -> Outlet | None:
        if operand is None or isinstance(operand, Outlet):
            return operand
        array = np.array(operand, np.int64) if isinstance(operand, list | tuple) else operand
        return self.add_constant(Tensor.copy_of(array))


def remove_unused(values: Iterable[Outlet | None]) -> None:
    """Remove those of some values that nothing reads, and then whatever only they read."""
    pending = list(values)
    while pending:
        value = pending.pop()
        if value is None or value.is_used or value.is_input or not editing.is_present(value):
            continue
        node = value.producer
        if node is None:
            editing.remove_value(value)
        elif not any(output is not None and output.is_used for output in node.outputs):
            pending += node.reads
            editing.remove_node(node)


def needs_copy(old: Outlet, new: Outlet) -> bool:
    """Whether handing over to a value that is there already would take an Identity."""
    return not all(_can_return(graph, old, new, False) for graph in editing.graphs_returning(old))


def with_nested(nodes: Iterable[Node]) -> list[Node]:
    """Some nodes, and then those inside their subgraphs."""
    outer = list(nodes)
    return outer + [inner for node in outer for sub in node.subgraphs for inner in sub.all_nodes()]


def _can_return(graph: Graph, old: Outlet, new: Outlet, is_added: bool) -> bool:
    if new.graph is not graph or new.producer is None or new.is_output:
        return False
    # A subgraph may reuse only the names of values that come after it.
    return is_added or not editing.is_named_inside(graph, old.name)


def _is_constant(value: Outlet | None) -> bool:
    return value is not None and (value.producer is None or value.producer.is_op("Constant"))


def _merge_notes(heir: Node | Outlet, other: Node | Outlet, overrule: bool) -> None:
    if other.doc or other.metadata:
        weak, strong = (heir, other) if overrule else (other, heir)
        heir.doc, heir.metadata = strong.doc or weak.doc, {**weak.metadata, **strong.metadata}
