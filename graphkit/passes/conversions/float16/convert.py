"""Applies the chosen precisions: retypes values, narrows constants and adds the casts between."""

from __future__ import annotations

from collections.abc import Mapping

import attrs
import numpy as np

from graphkit.edit.patch import Patch
from graphkit.edit.selection import Selection, selector
from graphkit.errors import GraphError, warn
from graphkit.ir import Graph, Module, Outlet
from graphkit.ir.doors import editing, looking, unchecked
from graphkit.ops import DEFAULT_OPSET, ONNX_DOMAIN
from graphkit.passes.conversions import whole_model
from graphkit.passes.conversions.float16.cautions import cautions
from graphkit.passes.conversions.float16.fragile import Fragility
from graphkit.passes.conversions.float16.precisions import (
    Precisions,
    choose_precisions,
    is_too_large_to_copy,
)
from graphkit.passes.conversions.float16.ranges import Measured
from graphkit.types import FLOAT16, FLOAT32, Array, DType, Tensor, TensorType, as_dtype


def to_float16(
    module: Module,
    keep_io: bool = True,
    keep: Selection = (),
    measured: Mapping[Outlet, Measured] | None = None,
) -> None:
    """Store float32 weights, and compute with them, in float16 wherever their ranges allow.

    With `keep_io` the inputs and outputs stay float32. So does whatever `keep` selects: operators,
    nodes, shell patterns for node names, or a function of a node. `measured` is what runs gave.
    """
    with module.edit():
        faulty = whole_model.settle(module)
        is_kept = selector(module, keep)
        with whole_model.typed_functions(module):
            fragility = Fragility.of(module, measured or {})
            chosen = choose_precisions(module, keep_io, is_kept, fragility)
            messages = list(cautions(module, chosen, fragility))
            _Conversion(module.graph, chosen).run()
            import_cast(module)
            whole_model.trust_declarations(module)
        if fault := whole_model.first_new_fault(module, faulty):
            raise GraphError(f"Cannot convert to float16. {fault[1]} Name that node in keep=.")
        for message in messages:
            warn(message)


def import_cast(module: Module) -> None:
    """Import the standard domain wherever a Cast is now its first operator."""
    for root in whole_model.roots(module):
        if not root.opset and root.find("Cast", domain=ONNX_DOMAIN, subgraphs=True):
            version = module.opset or DEFAULT_OPSET
            unchecked.set_opsets(root, {**editing.opsets(root), ONNX_DOMAIN: version})


def _narrowed(array: Array) -> Tensor:
    with np.errstate(over="ignore"):  # only a float16 interface can force that, with a warning
        return Tensor.wrap(array.astype(np.float16))


def _declare_like(value: Outlet, like: Outlet, dtype: DType) -> None:
    if isinstance(declared := editing.stated_type(like), TensorType):
        unchecked.set_declared(value, TensorType(dtype, declared.shape))


@attrs.define
class _Conversion:
    main: Graph
    chosen: Precisions
    others: dict[Outlet, Outlet] = attrs.Factory(dict)
    """Each value in the precision in which it is not produced."""

    def run(self) -> None:
        """Give every value its precision."""
        for node in self.chosen.fills:
            fill = node.attrs.get("value", np.zeros(1, np.float32))
            Patch(node).set(value=_narrowed(fill))
        for value in dict.fromkeys(self.main.outputs):
            self._convert_main_output(value)
        for value, dtype in self.chosen.produced.items():
            if dtype == FLOAT16:
                self._halve(value)
        for (node, index), dtype in self.chosen.read.items():
            value = self._version(node.inputs[index], dtype)
            if value is not node.inputs[index]:
                Patch(node).set_input(index, value)
        for (graph, index), dtype in self.chosen.returned.items():
            self._convert_result(graph, index, dtype)
        for value in self.chosen.cast_sources:
            self._drop_if_idle(value)

    def _convert_main_output(self, value: Outlet) -> None:
        """Cast between an output and its producer, so that the output keeps its outlet."""
        wanted, produced = self.chosen.returned[self.main, 0], self.chosen.produced.get(value)
        if produced is None or produced == wanted or value.producer is None:
            return
        readers = list(looking.uses(value))
        index = value.producer.outputs.index(value)
        inner = Patch(value.producer).follow("Cast", index=index, to=wanted)
        self.chosen.produced |= {inner: produced, value: wanted}
        self.others |= {inner: value, value: inner}
        for node, position in readers:
            Patch(node).set_input(position, inner)

    def _halve(self, value: Outlet) -> None:
        _declare_like(value, value, FLOAT16)
        producer = value.producer
        if value in self.chosen.constants:
            tensor = _narrowed(self.chosen.constants[value].numpy())
            if producer is None:
                unchecked.set_initializer(value, tensor)
            else:
                Patch(producer).become("Constant", value=tensor)
        elif value in self.chosen.cast_sources and producer is not None:
            Patch(producer).set(to=FLOAT16)

    def _version(self, value: Outlet, dtype: DType) -> Outlet:
        """A value in the given precision, if it is one of the float32 tensors."""
        if self.chosen.produced.get(value, dtype) == dtype:
            return value
        if value not in self.others:
            self.others[value] = self._other_precision(value, dtype)
        return self.others[value]

    def _other_precision(self, value: Outlet, dtype: DType) -> Outlet:
        patch, producer = Patch.after(value), value.producer
        tensor = self.chosen.constants.get(value)
        if tensor is not None and not value.is_input and not is_too_large_to_copy(tensor):
            return patch.add_constant(_narrowed(tensor.numpy()) if dtype == FLOAT16 else tensor)
        if value in self.chosen.cast_sources and producer is not None:
            source: Outlet = producer.inputs[0]
            if self._cast_source_type(value) == dtype:
                return source
            value = source
        return patch.add("Cast", value, to=dtype)

    def _convert_result(self, graph: Graph, index: int, dtype: DType) -> None:
        value = graph.outputs[index]
        result = self._version(value, dtype)
        if result is value:
            return
        if result.graph is not graph or result.producer is None:
            result = Patch(graph).add("Identity", result)
        _declare_like(result, value, dtype)
        unchecked.splice_outputs(graph, index, index + 1, [result])

    def _drop_if_idle(self, value: Outlet) -> None:
        """Turn a Cast between the two precisions into Identity if both sides are now the same."""
        cast = value.producer
        if cast is None or self.chosen.cast_sources[value] not in (FLOAT16, FLOAT32):
            return
        if as_dtype(cast.attrs["to"]) == self._cast_source_type(value):
            Patch(cast).become("Identity", cast.inputs[0])

    def _cast_source_type(self, value: Outlet) -> DType | None:
        assert value.producer is not None
        return self.chosen.produced.get(value.producer.inputs[0], self.chosen.cast_sources[value])
