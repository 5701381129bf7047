"""Gets a model ready, and quantises its layers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator

import attrs

from graphkit.edit.calls import with_insides
from graphkit.edit.patch import remove_unused
from graphkit.edit.selection import Selection, selector
from graphkit.edit.values import all_values
from graphkit.errors import GraphError
from graphkit.ir import Graph, Module, Node, Outlet
from graphkit.passes.conversions import whole_model
from graphkit.passes.conversions.opset import convert_opset
from graphkit.passes.conversions.quantization.activations import Energy, Grid, Histogram
from graphkit.passes.conversions.quantization.layers import (
    LAYER_OPS,
    Kind,
    Layer,
    final_readers,
    find_layers,
)
from graphkit.passes.conversions.quantization.placement import activated, place
from graphkit.passes.conversions.quantization.settings import Settings
from graphkit.passes.conversions.quantization.spelling import Speller
from graphkit.passes.conversions.quantization.storage import Rounder, Storage
from graphkit.passes.inline_functions import inline_functions
from graphkit.passes.optimize import optimize
from graphkit.types import Tensor, dtype_name, is_float

_LEAST_OPSETS = {"dynamic": 11, "static": 13, "int4": 21}
_KEPT = "graphkit.kept"
"""Metadata that marks nodes while the model is got ready, since copies of a node carry it."""
_FEW_WEIGHTS = 4096


def prepare_model(module: Module, settings: Settings, keep: Selection) -> set[Node]:
    """Inline functions with layers, raise the opset, and fold norms into static convolutions.

    Returns the nodes that `keep` selects, with those inside them.
    """
    whole_model.settle(module)
    is_kept = selector(module, keep)
    kept = with_insides(filter(is_kept, module.all_nodes()))
    for node in kept:
        node.metadata[_KEPT] = ""
    if any(node.is_op(*LAYER_OPS) for f in module.functions for node in f.all_nodes()):
        convert_opset(module, max(root.opset for root in whole_model.roots(module)))
        inline_functions(module)
    if any(
        _KEPT not in x.node.metadata for x in find_layers(module.graph, settings.mode == "int4")
    ):
        if module.opset < _LEAST_OPSETS[settings.mode]:
            convert_opset(module, _LEAST_OPSETS[settings.mode])
        if settings.mode == "static" and not any(map(_would_be_folded, module.all_nodes())):
            optimize(module, "conv_affine")
    marked = [node for node in module.all_nodes() if _KEPT in node.metadata]
    for node in marked:
        del node.metadata[_KEPT]
    return set(with_insides(marked))


def _would_be_folded(node: Node) -> bool:
    """Whether a kept node might vanish into a convolution that is not kept."""
    if _KEPT not in node.metadata or not node.is_op("Add", "BatchNormalization", "Mul"):
        return False
    sources = [value.producer for value in node.inputs if value.value is None]
    source = sources[0] if len(sources) == 1 else None
    return source is not None and source.is_op("Conv") and _KEPT not in source.metadata


@attrs.define
class Quantizer:
    """Quantises a model that is ready, or any part of a copy of it, with the same numbers."""

    rounder: Rounder
    _grids: dict[str, Grid | None] = attrs.Factory(dict)

    @property
    def settings(self) -> Settings:
        """How it quantises."""
        return self.rounder.settings

    def layers(self, module: Module, kept: set[Node]) -> list[Layer]:
        """The layers that are to be quantised, in order."""
        found = find_layers(module.graph, self.settings.mode == "int4")
        layers = {layer.node: layer for layer in found if layer.node not in kept}
        # Rounding a table gains nothing while another node needs it in floats.
        return [
            layer
            for layer in layers.values()
            if layer.kind is not Kind.TABLE or all(n in layers for n in final_readers(layer.stored))
        ]

    def watch(self, module: Module, layers: list[Layer], kept: set[Node]) -> list[Outlet]:
        """Start the observations that calibration is to fill in, and give the values observed."""
        main, observations = module.graph, self.rounder.observations
        ranged = place(main, layers, kept).measured if self.settings.mode == "static" else []
        products = [x.node for x in layers if x.kind is Kind.PRODUCT and x.node.graph is main]
        weighed = [node.inputs[0] for node in products if not node.attrs.get("transA")]
        observations.histograms |= {value.name: Histogram() for value in ranged}
        observations.energies |= {value.name: Energy() for value in weighed}
        return list(dict.fromkeys([*ranged, *weighed]))

    def apply(
        self,
        module: Module,
        layers: list[Layer],
        kept: set[Node],
        advance: Callable[[int, int], None] = lambda done, total: None,
    ) -> list[str]:
        """Quantise some layers, and give the labels of the static ones that had to be dynamic."""
        faulty, mode = whole_model.settle(module), self.settings.mode
        grids, results = (
            self._calibrated(module.graph, layers, kept) if mode == "static" else ({}, {})
        )
        tables = {(x.stored, x.axis) for x in layers if x.kind is Kind.TABLE}
        tied = tables & {(x.stored, x.axis) for x in layers if x.kind is Kind.PRODUCT}
        speller, unseen = Speller(Storage(self.rounder), tied), []
        speller.round_results(results)
        for done, layer in enumerate(layers):
            advance(done, len(layers))
            is_tied_byte = (layer.stored, layer.axis) in tied and layer.tensor.dtype.itemsize == 4
            if layer.kind is Kind.TABLE:
                speller.table(layer)
            elif mode == "int4" and not is_tied_byte:
                speller.blocked(layer)
            elif layer.node in grids:
                speller.static(layer, grids[layer.node])
            else:
                unseen += [layer.node.label] * (mode == "static" and layer.node.graph.owner is None)
                speller.dynamic(layer)
        speller.shield_float_layers()
        remove_unused(speller.spare)
        whole_model.trust_declarations(module)
        if fault := whole_model.first_new_fault(module, faulty):
            raise GraphError(f"Cannot quantise. {fault[1]} Name that node in keep=.")
        return unseen

    def _calibrated(
        self, main: Graph, layers: list[Layer], kept: set[Node]
    ) -> tuple[dict[Node, Grid], dict[Outlet, Grid]]:
        """The grid of each static layer's input, and of each value that all readers get rounded."""
        placement = place(main, layers, kept)
        inputs = {
            layer.node: grid
            for layer in placement.layers
            if (grid := self._grid(placement.grid_source(layer.node.inputs[0])))
        }
        unseen = {activated(x.node, kept) for x in placement.layers if x.node not in inputs}
        results = {
            value: grid
            for value, source in placement.rounded.items()
            if source not in unseen and (grid := self._grid(source))
        }
        return inputs, results

    def _grid(self, value: Outlet) -> Grid | None:
        if value.name not in self._grids:
            histogram = self.rounder.observations.histograms.get(value.name)
            self._grids[value.name] = histogram.grid(self.settings) if histogram else None
        return self._grids[value.name]


def shortfall(module: Module, layers: Collection[Layer], kept: set[Node]) -> Iterator[str]:
    """Says so if little is to be quantised, leaving aside what the caller asked to keep."""
    chosen, left = {layer.stored for layer in layers}, Counter[str]()
    for value in all_values(module):
        tensor = value.initializer or value.tensor
        if isinstance(tensor, Tensor) and is_float(tensor.dtype) and value not in chosen:
            readers = [node for node in final_readers(value) if node is not None]
            if readers and kept.isdisjoint(readers):
                kind = "overridable " * value.is_input + dtype_name(tensor.dtype)
                left[f"{readers[0].op_type} ({kind})"] += tensor.size
    count = sum({layer.stored: layer.tensor.size for layer in layers}.values())
    if not layers or left.total() > max(count, _FEW_WEIGHTS):
        readers_of_most = ", ".join(name for name, _ in left.most_common(3))
        yield (
            f"{'Little' if layers else 'Nothing'} was quantised: {count:,} of "
            f"{count + left.total():,} float weights that are not kept. "
            + (f"Most of the rest belong to {readers_of_most}. " if left else "")
            + "Only constant float32 weights of MatMul, Gemm, Gather and, in 8 bits, Conv can be; "
            "to_standard(), to_float32() or optimize() may bring out more."
        )
