"""What a picture shows: a box for each node, input and output, and an arrow for each value."""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any, Literal

import attrs
import numpy as np

from graphkit.analysis.drawing.families import FAMILIES, family_of
from graphkit.analysis.summary import operator_name
from graphkit.errors import GraphError
from graphkit.formats.binary.tensors import is_unread
from graphkit.ir import Graph, Node, Outlet
from graphkit.ops import AttrRef
from graphkit.types import SparseTensor, Tensor, TensorType, as_dtype, dtype_name, is_float

MAX_TEXT = 56
MAX_ARROW_TEXT = 28
_MAX_DETAILS = 6
_MAX_SHOWN_ELEMENTS = 6
_MIXED = "#f3e3c8"


@attrs.frozen(eq=False)
class Frame:
    """A titled outline around some boxes: a subgraph, or a scope that is open."""

    title: str
    outer: Frame | None = None


@attrs.define(eq=False)
class Box:
    """A node, an input or output, a group of nodes, or a stub for what is left out."""

    kind: Literal["node", "value", "group", "stub"]
    graph: Graph
    title: str
    subtitle: str = ""
    details: list[str] = attrs.Factory(list)
    fill: str | None = None
    is_ghost: bool = False
    is_focus: bool = False
    is_marked: bool = False
    """Whether it is a change, which folding must not hide."""
    node: Node | None = None
    frame: Frame | None = None
    notes: list[str] = attrs.Factory(list)
    """The tooltip, for what is not a node."""

    @property
    def look(self) -> Hashable:
        """What a box shares with its twin in a repeated block. Names and weights may differ."""
        if self.node is None:
            return self.kind, self.subtitle, self.fill
        constants = [None if v is None else _contents(v) for v in self.node.inputs]
        return self.title, self.fill, *(c and c.type for c in constants), *_attributes(self.node)

    @property
    def rank(self) -> int:
        """The place of its family among the families."""
        return list(FAMILIES).index(family_of(self.node)) if self.node else len(FAMILIES)

    def frames(self) -> Iterator[Frame]:
        """The frames around it, innermost first."""
        frame = self.frame
        while frame is not None:
            yield frame
            frame = frame.outer

    def tooltip(self) -> list[str]:
        """Lines that give in full what the box cuts short."""
        node = self.node
        if node is None:
            return self.notes or [f"{self.title}: {self.subtitle}".removesuffix(": ")]
        lines = [f"{self.title} {node.label}", *([f"scope {node.scope}"] if node.scope else [])]
        for role, values in (("in", node.inputs), ("out", node.outputs)):
            lines += [f"{role} {v.name}: {v.type or '?'}" for v in values if v is not None]
        return [*lines, *_attributes(node)]


@attrs.frozen
class Arrow:
    """A value on its way from one box to another. A dashed one leaves a subgraph."""

    tail: Box
    head: Box
    label: str = ""
    is_dashed: bool = False
    value: Outlet | None = None
    name: str = ""
    """The value's name, where that is shown."""


class Scene:
    """A graph and its subgraphs, with constants written in the nodes that read them."""

    def __init__(self, main: Graph) -> None:
        self.main = main
        self.boxes: list[Box] = []
        self.arrows: list[Arrow] = []
        self.legend: dict[str, str] = {}
        """The meaning of each fill, as words to colours."""
        self.caption = ""
        self.nodes: dict[Node, Box] = {}
        self._frames: dict[Graph | None, Frame] = {}
        self._values: dict[Outlet, Box] = {}
        self.outputs: dict[Outlet, Box] = {}
        graphs = list(main.all_graphs())
        for graph in graphs[1:]:
            self._frames[graph] = Frame(graph_title(graph), self._frames.get(graph.parent))
        for graph in graphs:
            for value in graph.inputs:
                if value.initializer is None:
                    self.source(value)
            for node in graph.nodes:
                if not _is_written_in_readers(node):
                    self.nodes[node] = self.add(node_box(node, graph))
        for node, box in self.nodes.items():
            for value in computed_inputs(node):
                self._connect(value, box)
        for graph in graphs:
            self._add_outputs(graph)

    def add(self, box: Box) -> Box:
        """Put a box in the picture."""
        box.frame = self._frames.get(box.graph)
        self.boxes.append(box)
        return box

    def remove(self, boxes: Collection[Box]) -> None:
        """Take out some boxes, with their arrows."""
        self.boxes = [box for box in self.boxes if box not in boxes]
        self.arrows = [a for a in self.arrows if a.tail not in boxes and a.head not in boxes]

    def shared_fill(self, boxes: Sequence[Box]) -> str | None:
        """The fill of one box that stands for several: theirs, or else one that means a mixture."""
        fills = {box.fill for box in boxes if box.node is not None} or {None}
        if len(fills) == 1:
            return fills.pop()
        if any(box.is_marked for box in boxes):
            return self.legend["changed"]
        return self.legend.setdefault("several", _MIXED)

    def name_weights(self) -> None:
        """Show the names of weights, in place of those of the inputs that they are."""
        for node, box in self.nodes.items():
            box.details = _first_details(node, names_weights=True)

    def crop(self, nodes: Collection[Node]) -> None:
        """Keep some nodes. The values that they exchange with the rest get boxes."""
        kept = {box for box in self.boxes if (box.node or box.graph.owner) in nodes}
        inputs: dict[Outlet, Box] = {}
        outputs: dict[Outlet, Box] = {}
        arrows = []
        for arrow in self.arrows:
            value, tail, head = arrow.value, arrow.tail, arrow.head
            if tail in kept and head in kept:
                arrows.append(arrow)
            elif value is not None and (tail in kept or head in kept):
                box = Box("value", self.main, value.name, str(value.type or "?"))
                if head in kept:
                    arrows.append(Arrow(inputs.setdefault(value, box), head, value=value))
                elif outputs.setdefault(value, box) is box:
                    arrows.append(Arrow(tail, box, value=value))
        self.boxes = [*inputs.values(), *filter(kept.__contains__, self.boxes), *outputs.values()]
        self.arrows = arrows

    def source(self, value: Outlet) -> Box:
        """The box that a value comes from."""
        if value.producer in self.nodes:
            return self.nodes[value.producer]
        if value not in self._values:
            type_ = str(value.type or "?") if value.is_defined else "undefined"
            self._values[value] = self.add(Box("value", value.graph, value.name, type_))
        return self._values[value]

    def narrow(self, centre: list[Box], radius: int) -> None:
        """Keep what is within `radius` steps before or after `centre`, and stubs for the rest."""
        before, after = defaultdict(list), defaultdict(list)
        for arrow in self.arrows:
            before[arrow.head].append(arrow.tail)
            after[arrow.tail].append(arrow.head)
        kept = _within(centre, before, radius) | _within(centre, after, radius)
        arrows, self.arrows = self.arrows, []
        self.boxes = [box for box in self.boxes if box in kept]
        stubs: dict[Box, Box] = {}
        leaving: dict[Box, list[Arrow]] = defaultdict(list)
        for arrow in arrows:
            tail = arrow.tail
            if arrow.head in kept:
                if tail not in kept and tail not in stubs:
                    stubs[tail] = self.add(Box("stub", tail.graph, tail.title))
                self.arrows.append(attrs.evolve(arrow, tail=stubs.get(tail, tail)))
            elif tail in kept:
                leaving[tail].append(arrow)
        for first, *others in leaving.values():
            title = first.head.title + (f" and {len(others)} more" if others else "")
            stub = self.add(Box("stub", first.head.graph, title))
            self.arrows.append(attrs.evolve(first, head=stub))

    def _connect(self, value: Outlet, head: Box) -> None:
        tail = self.source(value)
        # A value's own box already shows its type.
        is_typed = "value" in (tail.kind, head.kind) or value.type is None
        self.arrows.append(Arrow(tail, head, "" if is_typed else _short_type(value), value=value))

    def _add_outputs(self, graph: Graph) -> None:
        for value in graph.outputs:
            box = self.add(Box("value", graph, value.name, str(value.type or "?")))
            self.outputs.setdefault(value, box)
            self._connect(value, box)
            if graph.owner in self.nodes:
                self.arrows.append(Arrow(box, self.nodes[graph.owner], is_dashed=True))


def node_box(node: Node, graph: Graph) -> Box:
    """A node's box, with its constants and attributes."""
    return Box("node", graph, operator_name(node), node.label, _first_details(node), node=node)


def graph_title(graph: Graph) -> str:
    """What to call a subgraph, such as "body of repeat"."""
    assert graph.owner is not None
    stored = graph.owner.attrs.stored
    name = next((name for name, value in stored.items() if value is graph), graph.name)
    return f"{name} of {graph.owner.label}"


def computed_inputs(node: Node) -> list[Outlet]:
    """The values that reach a node by an arrow."""
    return [value for value in node.inputs if value is not None and _contents(value) is None]


def _contents(value: Outlet) -> Tensor | SparseTensor | None:
    return value.initializer or value.tensor


def _is_written_in_readers(node: Node) -> bool:
    return node.is_op("Constant") and all(
        value is not None and value.tensor and value.is_used and not value.is_output
        for value in node.outputs
    )


def _within(centre: list[Box], neighbours: dict[Box, list[Box]], radius: int) -> set[Box]:
    reached = frontier = set(centre)
    while radius and frontier:
        frontier = {other for box in frontier for other in neighbours[box]} - reached
        reached, radius = reached | frontier, radius - 1
    return reached


def _short_type(value: Outlet) -> str:
    """A float32 tensor, being the usual case, shows only its shape."""
    type_ = value.type
    is_usual = isinstance(type_, TensorType) and type_.dtype == np.float32 and type_.shape
    return str(type_).removeprefix("float") if is_usual else str(type_)


def _first_details(node: Node, names_weights: bool = False) -> list[str]:
    details = [*_constants(node, names_weights), *_attributes(node)]
    if len(details) > _MAX_DETAILS:
        details[_MAX_DETAILS - 1 :] = [f"and {len(details) - _MAX_DETAILS + 1} more"]
    return details


def _constants(node: Node, names_weights: bool) -> Iterator[str]:
    schema = node.schema
    for index, value in enumerate(node.inputs):
        if value is not None and (tensor := _contents(value)) is not None:
            is_named = schema is not None and index < len(schema.inputs)
            name = schema.input_at(index).name if schema and is_named else f"input {index}"
            is_weight = math.prod(tensor.shape) > _MAX_SHOWN_ELEMENTS
            yield f"{value.name if names_weights and is_weight else name}: {_text(tensor)}"


def _attributes(node: Node) -> Iterator[str]:
    """Those at their defaults come last, since a box has room for only a few."""
    specs = node.schema.attributes if node.schema else {}
    usual = []
    for name, attribute in node.attrs.stored.items():
        items = attribute if isinstance(attribute, tuple) else [attribute]
        if any(isinstance(item, Graph) for item in items):
            continue
        text = _text(attribute)
        if name == "to" and node.is_op("Cast") and isinstance(attribute, int):
            with contextlib.suppress(GraphError):
                text = dtype_name(as_dtype(attribute))
        if name in specs and text == _text(specs[name].default):
            usual.append(f"{name} = {text}")
        else:
            yield f"{name} = {text}"
    yield from usual


def _text(value: Any) -> str:
    is_short = isinstance(value, Tensor) and value.size <= _MAX_SHOWN_ELEMENTS
    if is_short and len(value.shape) <= 1 and not is_unread(value):
        array = value.numpy()
        return _text((array.astype(float) if is_float(array.dtype) else array).tolist())
    if isinstance(value, Tensor | SparseTensor):
        return str(value.type)
    if isinstance(value, tuple | list):
        more = ",..." if len(value) > _MAX_SHOWN_ELEMENTS + 2 else ""
        return f"[{','.join(map(_text, value[: _MAX_SHOWN_ELEMENTS + 2]))}{more}]"
    if isinstance(value, AttrRef):
        return f"@{value.name}"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
