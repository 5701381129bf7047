"""Rounds each weight once, and stores it once for all the layers that read it."""

from __future__ import annotations

import enum

import attrs
import ml_dtypes
import numpy as np

from graphkit.edit.patch import Patch
from graphkit.ir import Graph, Outlet
from graphkit.passes.conversions.quantization.activations import Observations
from graphkit.passes.conversions.quantization.layers import Kind, Layer
from graphkit.passes.conversions.quantization.settings import Settings
from graphkit.passes.conversions.quantization.weights import Rounded, round_blocks, round_channels
from graphkit.types import Array, Tensor

UNSIGNED_ZERO = np.array(128, np.uint8)
FULL_LIMIT = 127
SAFE_LIMIT = 64
"""x86 without VNNI adds two uint8-by-int8 products in 16 bits, and 2 * 255 * 64 just fits."""


class Layout(enum.Enum):
    """How a weight's levels are stored."""

    ROWS = enum.auto()
    """int8, with the channels first."""
    COLUMNS = enum.auto()
    """int8, with the channels last."""
    UNSIGNED = enum.auto()
    """uint8 around `UNSIGNED_ZERO`, with the channels first."""
    BLOCKS = enum.auto()
    """uint4 in blocks along the first axis, with the channels last."""


@attrs.frozen
class Stored:
    """A weight's constants in the model."""

    levels: Outlet
    scales: Array
    zeros: Array | None


@attrs.define
class Rounder:
    """Remembers each weight's levels, which serve every copy of a model."""

    settings: Settings
    observations: Observations
    _found: dict[tuple[object, ...], tuple[Tensor, Rounded]] = attrs.Factory(dict)

    def rounded(self, layer: Layer, limit: int | None) -> Rounded:
        """A layer's weights in int8 up to `limit`, or else in blocks of four bits."""
        key = (id(layer.tensor), layer.axis, limit)
        if key not in self._found:
            self._found[key] = layer.tensor, self._round(layer, limit)
        return self._found[key][1]

    def _round(self, layer: Layer, limit: int | None) -> Rounded:
        settings, node = self.settings, layer.node
        is_seen = layer.kind is Kind.PRODUCT and node.graph.owner is None
        energy = self.observations.energies.get(node.inputs[0].name) if is_seen else None
        importance = energy.importance() if energy and not node.attrs.get("transA") else None
        is_searched = settings.method != "minmax"
        if limit is None:
            return round_blocks(layer.rows, settings.block_size, is_searched, importance)
        return round_channels(layer.rows, limit, settings.per_channel, is_searched, importance)


@attrs.define
class Storage:
    """The quantised weights of one model."""

    rounder: Rounder
    _stored: dict[tuple[object, ...], Stored] = attrs.Factory(dict)
    _constants: dict[tuple[Outlet, str], Outlet] = attrs.Factory(dict)

    def store(self, layer: Layer, layout: Layout, limit: int | None) -> Stored:
        """A layer's weights, which are added to the model if they are not there yet."""
        # ONNX Runtime fails to load a model whose blocks are in another graph than their reader.
        graph = layer.node.graph if layout is Layout.BLOCKS else layer.stored.graph
        key = (layer.stored, layer.axis, layout, limit, graph)
        if key not in self._stored:
            levels, scales, zeros = _laid_out(layer, self.rounder.rounded(layer, limit), layout)
            value = _constant(graph, layer.stored, levels, "levels")
            self._stored[key] = Stored(value, scales, zeros)
        return self._stored[key]

    def constant(self, stored: Stored, role: str, array: Array) -> Outlet:
        """Scales or zero points, which the layers that share a weight share too."""
        if (stored.levels, role) not in self._constants:
            value = _constant(stored.levels.graph, stored.levels, array, role)
            self._constants[stored.levels, role] = value
        return self._constants[stored.levels, role]


def _laid_out(layer: Layer, rounded: Rounded, layout: Layout) -> tuple[Array, Array, Array | None]:
    levels = rounded.levels
    if layout is Layout.BLOCKS:
        assert rounded.zeros is not None
        nibbles = ml_dtypes.uint4
        return levels.T.view(nibbles), rounded.scales.T, rounded.zeros.T.view(nibbles)
    if layout is Layout.UNSIGNED:
        levels = levels.view(np.uint8) ^ UNSIGNED_ZERO
    if layer.kind is Kind.CONVOLUTION:
        levels = levels.reshape(layer.tensor.shape)
    return levels.T if layout is Layout.COLUMNS else levels, rounded.scales, None


def _constant(graph: Graph, value: Outlet, array: Array, role: str) -> Outlet:
    tensor = Tensor.wrap(np.asarray(array, order="C"))
    return Patch(graph).add_constant(tensor, f"{value.name.removesuffix('_levels')}_{role}")
