"""Decides the precision in which each float32 value is produced, and in which it is read."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import attrs
import numpy as np

from graphkit.edit.values import defined_values
from graphkit.ir import Function, Graph, Module, Node, Outlet
from graphkit.ir.doors import editing, looking
from graphkit.ops import AttrRef, OpSchema
from graphkit.passes.conversions import whole_model
from graphkit.passes.conversions.float16.fragile import fragile_nodes
from graphkit.types import FLOAT32, DType, Tensor, TensorType

FLOAT16: DType = np.dtype(np.float16)

_INDIFFERENT_OPS = ("ArgMax", "ArgMin", "Cast", "IsNaN", "NonZero", "Shape", "Size")
"""They read either precision, and their result's type does not follow it."""
_TYPE_ATTRIBUTES = frozenset(("dtype", "output_datatype", "output_dtype"))


@attrs.define
class Precisions:
    """The precisions of a model's float32 tensors."""

    produced: dict[Outlet, DType] = attrs.Factory(dict)
    """Every float32 tensor, with the precision that it is to have."""
    read: dict[tuple[Node, int], DType] = attrs.Factory(dict)
    """By node and input; absent where either will do."""
    returned: dict[Graph, DType] = attrs.Factory(dict)
    """The precision of each graph's outputs."""
    constants: dict[Outlet, Tensor] = attrs.Factory(dict)
    cast_sources: dict[Outlet, DType | None] = attrs.Factory(dict)
    """For the result of each Cast, the type that its input had."""
    fills: list[Node] = attrs.Factory(list)
    """The ConstantOfShape nodes that are to give float16."""


def choose_precisions(module: Module, keep_io: bool, is_kept: Callable[[Node], bool]) -> Precisions:
    """Choose them for a model whose functions' inputs are typed where they can be."""
    chooser = _Chooser(is_kept)
    chooser.root(module.graph, FLOAT32 if keep_io else FLOAT16)
    for function, calls in whole_model.calls_by_function(module).items():
        # All the calls share one body, so one that has to stay in float32 decides for the rest.
        if calls and chooser.kept.isdisjoint(calls) and _is_typed(function, calls):
            chooser.root(function, FLOAT16)
            for call in calls:
                chooser.call(call, function)
        else:
            chooser.kept.update(function.all_nodes())
    chooser.choose_for_flexible_values()
    return chooser.chosen


@attrs.define
class _Chooser:
    is_kept: Callable[[Node], bool]
    chosen: Precisions = attrs.Factory(Precisions)
    kept: set[Node] = attrs.Factory(set)

    def root(self, root: Graph, interface: DType) -> None:
        """Cover a main graph or function. Calls stay in float32 until `call` says otherwise."""
        fragile = fragile_nodes(root)
        for graph in root.all_graphs():
            self._register(graph)
        self._interface(root, interface)
        for node in root.all_nodes():
            if node.graph.owner in self.kept or self.is_kept(node):
                self.kept.add(node)
            elif node not in fragile and _has_only_tensors(node):
                self._node(node)

    def call(self, call: Node, function: Function) -> None:
        """Cover a call of a function that takes and gives float16."""
        for index, formal in enumerate(function.inputs[: len(call.inputs)]):
            if formal in self.chosen.produced and (call, index) in self.chosen.read:
                self.chosen.read[call, index] = FLOAT16
        pairs = zip(call.outputs, function.outputs, strict=False)
        self._halve(value for value, formal in pairs if formal in self.chosen.produced)

    def choose_for_flexible_values(self) -> None:
        """Give constants and the results of casts the precision that their readers want."""
        chosen = self.chosen
        for value in (*chosen.constants, *chosen.cast_sources):
            if value not in chosen.produced or value.is_input:
                continue
            if value.is_output:
                chosen.produced[value] = chosen.returned[editing.graphs_returning(value)[0]]
            elif any(chosen.read.get(use) == FLOAT16 for use in looking.uses(value)):
                chosen.produced[value] = FLOAT16

    def _register(self, graph: Graph) -> None:
        """Start with everything in a graph as it is."""
        chosen = self.chosen
        chosen.returned[graph] = FLOAT32
        for value in filter(_is_float32, defined_values(graph)):
            chosen.produced[value] = FLOAT32
            tensor = value.initializer or value.tensor
            if isinstance(tensor, Tensor):
                chosen.constants[value] = tensor
        for node in graph.nodes:
            if node.is_op("Cast") and not isinstance(node.attrs["to"], AttrRef):
                chosen.cast_sources[node.outputs[0]] = node.inputs[0].dtype
            if not node.is_op(*_INDIFFERENT_OPS):
                reads = [index for index, value in enumerate(node.inputs) if _is_float32(value)]
                chosen.read |= {(node, index): FLOAT32 for index in reads}

    def _interface(self, graph: Graph, dtype: DType) -> None:
        self.chosen.returned[graph] = dtype
        if dtype == FLOAT16:
            self._halve(graph.inputs)

    def _node(self, node: Node) -> None:
        schema = node.schema
        if schema is None or not schema.is_standard or node.is_op(*_INDIFFERENT_OPS):
            return
        if node.is_op("If", "Loop", "Scan"):
            self._read_halves(node, range(len(node.inputs)))
            self._halve(node.outputs)
            for body in node.subgraphs:
                self._interface(body, FLOAT16)
        elif node.is_op("ConstantOfShape"):
            if _is_float32(node.outputs[0]):
                self.chosen.fills.append(node)
                self._halve(node.outputs)
        elif not node.subgraphs and _TYPE_ATTRIBUTES.isdisjoint(schema.attributes):
            self._operator(node, schema)

    def _operator(self, node: Node, schema: OpSchema) -> None:
        if node.is_op("CastLike") and not _is_float32(node.outputs[0]):
            self.chosen.read.pop((node, 0), None)
            return
        formals = {i: schema.input_at(i) for i, v in enumerate(node.inputs) if _is_float32(v)}
        variables = {f.variable for f in formals.values() if f.accepts("tensor(float16)")} - {""}
        variables -= {formals[i].variable for i in schema.structural_inputs if i in formals}
        if node.is_op("Dropout"):
            variables &= {formals[0].variable} if 0 in formals else set()
        self._read_halves(
            node, [i for i, formal in formals.items() if formal.variable in variables]
        )
        self._halve(
            value
            for i, value in enumerate(node.outputs)
            if schema.output_at(i).variable in variables
        )

    def _read_halves(self, node: Node, indices: Iterable[int]) -> None:
        self.chosen.read |= {(node, i): FLOAT16 for i in indices if (node, i) in self.chosen.read}

    def _halve(self, values: Iterable[Outlet | None]) -> None:
        for value in values:
            if value is not None and value in self.chosen.produced:
                self.chosen.produced[value] = FLOAT16


def _is_float32(value: Outlet | None) -> bool:
    return value is not None and isinstance(value.type, TensorType) and value.dtype == FLOAT32


def _has_only_tensors(node: Node) -> bool:
    """False around sequences, optionals and untyped values, which Cast cannot convert."""
    inner = [value for body in node.subgraphs for value in (*body.inputs, *body.outputs)]
    values = [value for value in (*node.inputs, *node.outputs, *inner) if value is not None]
    return all(isinstance(value.type, TensorType) for value in values)


def _is_typed(function: Function, calls: list[Node]) -> bool:
    """Whether every input that any call passes, and every result, has a known type."""
    passed = [
        formal
        for index, formal in enumerate(function.inputs)
        if any(call.input(index) is not None for call in calls)
    ]
    around = [v for call in calls for v in (*call.inputs, *call.outputs) if v is not None]
    return all(value.type is not None for value in (*passed, *around))
