"""Decides the precision in which each float32 value is produced, and in which it is read."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import attrs

from graphkit.edit.values import defined_values
from graphkit.ir import Function, Graph, Module, Node, Outlet
from graphkit.ir.doors import editing, looking
from graphkit.ops import AttrRef, OpSchema
from graphkit.passes.conversions import whole_model
from graphkit.passes.conversions.float16.fragile import Fragility
from graphkit.passes.conversions.float16.ranges.layers import LAYERS
from graphkit.passes.conversions.float16.tolerances import state_count
from graphkit.types import FLOAT16, FLOAT32, DType, Tensor, TensorType

_MAX_COPIED_ELEMENTS = 16
"""A second copy of so few takes no more room than a Cast."""
_INDIFFERENT_OPS = ("ArgMax", "ArgMin", "Cast", "IsNaN", "NonZero", "Shape", "Size")
"""They read either precision, and their result's type does not follow it."""
TYPE_ATTRIBUTES = frozenset(("dtype", "output_datatype", "output_dtype"))


@attrs.define
class Precisions:
    """The precisions of a model's float32 tensors."""

    produced: dict[Outlet, DType] = attrs.Factory(dict)
    """Every float32 tensor, with the precision that it is to have."""
    read: dict[tuple[Node, int], DType] = attrs.Factory(dict)
    """By node and input; absent where either will do."""
    returned: dict[tuple[Graph, int], DType] = attrs.Factory(dict)
    """By graph and output."""
    constants: dict[Outlet, Tensor] = attrs.Factory(dict)
    cast_sources: dict[Outlet, DType | None] = attrs.Factory(dict)
    """For the result of each Cast, the type that its input had."""
    fills: list[Node] = attrs.Factory(list)
    """The ConstantOfShape nodes that are to give float16."""
    kept: set[Node] = attrs.Factory(set)
    """The nodes that the caller wants in float32, with those inside them."""


def choose_precisions(
    module: Module, keep_io: bool, is_kept: Callable[[Node], bool], fragility: Fragility
) -> Precisions:
    """Choose them for a model whose functions' inputs are typed where they can be."""
    chooser, main = _Chooser(is_kept, fragility), module.graph
    chooser.root(main)
    if not keep_io:
        chooser.halve(main.inputs)
        chooser.chosen.returned |= {(main, index): FLOAT16 for index in range(len(main.outputs))}
    for function, calls in whole_model.calls_by_function(module).items():
        # All the calls share one body, so one that has to stay in float32 decides for the rest.
        if not chooser.chosen.kept.isdisjoint(calls):
            chooser.chosen.kept.update(function.all_nodes())
        if calls and chooser.whole.isdisjoint(calls) and _is_typed(function, calls):
            chooser.root(function)
            chooser.calls(function, calls)
        else:
            chooser.whole.update(function.all_nodes())
    chooser.choose_for_flexible_values()
    return chooser.chosen


@attrs.define
class _Chooser:
    is_kept: Callable[[Node], bool]
    fragility: Fragility
    chosen: Precisions = attrs.Factory(Precisions)
    whole: set[Node] = attrs.Factory(set)
    """The nodes that stay in float32 with everything inside them."""

    def root(self, root: Graph) -> None:
        """Cover a main graph or function, but for its interface and its calls."""
        nodes, kept = list(root.all_nodes()), self.chosen.kept
        fragile = self.fragility.fragile_nodes(nodes)
        for graph in root.all_graphs():
            self._register(graph)
        for node in nodes:
            if node.graph.owner in kept or self.is_kept(node):
                kept.add(node)
            if (
                node in kept
                or node.graph.owner in self.whole
                or self.fragility.hides_overflow(node)
            ):
                self.whole.add(node)
            elif not _has_only_tensors(node):
                continue
            elif node.is_op("If", "Loop", "Scan"):
                self._control_flow(node)
            elif node not in fragile:
                self._node(node)

    def calls(self, function: Function, calls: list[Node]) -> None:
        """Give float16 to those of a function's inputs and results that can have it."""
        for index, formal in enumerate(function.inputs):
            reads = [(call, index) for call in calls if call.input(index) is not None]
            self._join([formal], reads, [])
        for index in range(len(function.outputs)):
            results = [call.outputs[index] for call in calls if index < len(call.outputs)]
            self._join(results, [], [(function, index)])

    def _control_flow(self, node: Node) -> None:
        """Do the same for a node's bodies. A loop's state is both an input and a result."""
        states, skipped = state_count(node), int(node.is_op("Loop"))  # the condition
        formals = node.subgraphs[0].inputs
        offset = len(node.inputs) - len(formals)
        fed = [(formals[at], (node, at + offset)) for at in range(2 * skipped, len(formals))]
        for index in range(len(node.subgraphs[0].outputs) - skipped):
            defined = node.outputs[index : index + 1]
            returns = [(body, skipped + index) for body in node.subgraphs]
            if index < states:
                self._join([*defined, fed[index][0]], [fed[index][1]], returns)
            else:
                self._join(defined, [], returns)
        for formal, read in fed[states:]:
            self._join([formal], [read], [])

    def _join(
        self,
        defined: list[Outlet | None],
        reads: list[tuple[Node, int]],
        returns: list[tuple[Graph, int]],
    ) -> None:
        """Halve both sides of a body's input or result, unless either needs float32."""
        values = [value for value in defined if value is not None]
        values += [node.inputs[index] for node, index in reads]
        values += [graph.outputs[index] for graph, index in returns]
        if all(_is_float32(v) and not self.fragility.needs_float32(v) for v in values):
            self.halve(defined)
            self.chosen.read |= dict.fromkeys(reads, FLOAT16)
            self.chosen.returned |= dict.fromkeys(returns, FLOAT16)

    def choose_for_flexible_values(self) -> None:
        """Give constants and the results of casts the precision that suits their readers."""
        chosen = self.chosen
        for value in (*chosen.constants, *chosen.cast_sources):
            if value not in chosen.produced or value.is_input:
                continue
            wanted = {chosen.read.get(use) for use in looking.uses(value)}
            if value.is_output:
                graph = editing.graphs_returning(value)[0]
                chosen.produced[value] = chosen.returned[graph, graph.outputs.index(value)]
            elif is_too_large_to_copy(chosen.constants.get(value)):
                is_narrow = FLOAT32 not in wanted or self._may_be_stored_narrow(value)
                chosen.produced[value] = FLOAT16 if is_narrow and wanted - {None} else FLOAT32
            elif FLOAT16 in wanted:
                chosen.produced[value] = FLOAT16

    def _may_be_stored_narrow(self, weight: Outlet) -> bool:
        """Whether its float32 readers are layers that need the range of their data, no more."""
        readers = [use[0] for use in looking.uses(weight) if self.chosen.read.get(use) == FLOAT32]
        are_layers = all(n.is_op(*LAYERS) and n not in self.chosen.kept for n in readers)
        return are_layers and not self.fragility.needs_float32(weight)

    def _register(self, graph: Graph) -> None:
        """Start with everything in a graph as it is."""
        chosen = self.chosen
        chosen.returned |= {(graph, index): FLOAT32 for index in range(len(graph.outputs))}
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

    def _node(self, node: Node) -> None:
        schema = node.schema
        if schema is None or not schema.is_built_in or node.is_op(*_INDIFFERENT_OPS):
            return
        if node.is_op("ConstantOfShape"):
            if _is_float32(node.outputs[0]):
                self.chosen.fills.append(node)
                self.halve(node.outputs)
        elif not node.subgraphs and TYPE_ATTRIBUTES.isdisjoint(schema.attributes):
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
        self.halve(
            value
            for i, value in enumerate(node.outputs)
            if schema.output_at(i).variable in variables
        )

    def _read_halves(self, node: Node, indices: Iterable[int]) -> None:
        self.chosen.read |= {(node, i): FLOAT16 for i in indices if (node, i) in self.chosen.read}

    def halve(self, values: Iterable[Outlet | None]) -> None:
        """Have those of some values that are float32 produced in float16."""
        for value in values:
            if value is not None and value in self.chosen.produced:
                self.chosen.produced[value] = FLOAT16


def is_too_large_to_copy(tensor: Tensor | None) -> bool:
    """Whether a constant is too large to be stored in both precisions."""
    return tensor is not None and tensor.size > _MAX_COPIED_ELEMENTS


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
