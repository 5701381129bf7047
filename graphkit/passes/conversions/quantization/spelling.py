"""Rewrites each kind of layer in the form that ONNX Runtime takes to its integer kernels."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from graphkit.edit.patch import Operand, Patch, remove_unused
from graphkit.ir import Graph, Node, Outlet
from graphkit.ir.doors import looking, unchecked
from graphkit.passes.conversions.quantization.activations import Grid
from graphkit.passes.conversions.quantization.layers import Kind, Layer, sole_reader
from graphkit.passes.conversions.quantization.storage import (
    FULL_LIMIT,
    SAFE_LIMIT,
    UNSIGNED_ZERO,
    Layout,
    Storage,
    Stored,
)
from graphkit.passes.optimizations.no_ops import SHIELD
from graphkit.types import FLOAT32, Array, Tensor

ROUNDS_ONLY = "No activation is folded into this range."
"""The doc string of our QuantizeLinear nodes. Other tools drop a Relu or Clip that one implies."""

_LARGEST_BIAS = 2.0**30
_LEAST_SCALE = np.finfo(np.float32).smallest_normal


@attrs.define
class Speller:
    """Rewrites the layers of one model."""

    storage: Storage
    tied: set[tuple[Outlet, int]]
    """The weights, each with its axis, that are both a table and a product's."""
    spare: list[Outlet] = attrs.Factory(list)
    """Constants that may have no reader in the end."""
    _dynamic: dict[tuple[Graph, Outlet], list[Outlet]] = attrs.Factory(dict)
    _levels: dict[Outlet, list[Outlet]] = attrs.Factory(dict)
    _rounded: dict[Outlet, None] = attrs.Factory(dict)
    _static: set[Node] = attrs.Factory(set)

    def table(self, layer: Layer) -> None:
        """Gather levels and scales, so that only the entries that are wanted are widened."""
        stored, patch, indices = self._bytes(layer), Patch(layer.node), layer.node.inputs[1]
        if stored.scales.ndim:
            column = self.storage.constant(stored, "row_scales", stored.scales[:, None])
            scales = patch.add("Gather", column, indices)
        else:
            scales = self._scales(stored)
        patch.follow("Mul", scales)
        patch.follow("Cast", to=stored.scales.dtype)
        _rebuild(patch, "Gather", stored.levels, indices)

    def blocked(self, layer: Layer) -> None:
        """A product with weights in blocks of four bits."""
        stored, patch = self.storage.store(layer, Layout.BLOCKS, None), Patch(layer.node)
        assert stored.zeros is not None
        rank = len(layer.node.inputs[0].shape or (None, None))
        _to_matmul(layer.node)
        # ONNX Runtime joins MatMul and Add into a Gemm, which misses its 4-bit kernel if an
        # activation follows.
        if rank == 2 and (adder := sole_reader(layer.node.outputs[0], "Add")):
            Patch(adder).become("Sum", *adder.inputs)
            adder.doc = adder.doc or SHIELD
        operands = self._scales(stored), self.storage.constant(stored, "zeros", stored.zeros)
        size = self.storage.rounder.settings.block_size
        weights = patch.add("DequantizeLinear", stored.levels, *operands, axis=0, block_size=size)
        if layer.node.graph.owner is not None and stored.scales.dtype != FLOAT32:
            # In a subgraph, ONNX Runtime's 4-bit kernel gives wrong results with float16 scales.
            weights = patch.add("Sum", weights)
            assert weights.producer is not None
            weights.producer.doc = SHIELD
        _rebuild(patch, "MatMul", layer.node.inputs[0], weights)

    def dynamic(self, layer: Layer) -> None:
        """An integer product or convolution, whose input gets its grid in each run."""
        node, patch = layer.node, Patch(layer.node)
        _to_matmul(node)
        x, x_scale, x_zero = self._dynamic_levels(node)
        if layer.kind is Kind.CONVOLUTION:
            # Unsigned weights never saturate, and older runtimes take no others.
            stored = self.storage.store(layer, Layout.UNSIGNED, FULL_LIMIT)
            by_channel = [-1] + [1] * (len(layer.tensor.shape) - 2)
            scales = self.storage.constant(stored, "scales", stored.scales.reshape(by_channel))
            if (bias := node.input(2)) is not None:
                if (fixed := bias.value) is None:
                    patch.follow("Add", patch.add("Reshape", bias, by_channel))
                else:
                    patch.follow("Add", fixed.reshape(by_channel))
            op_type, operands = "ConvInteger", [stored.levels, x_zero, UNSIGNED_ZERO]
        else:
            stored = self._bytes(layer)
            scales = self._scales(stored)
            op_type, operands = "MatMulInteger", [self._as_read(layer, stored.levels), x_zero]
        patch.follow("Mul", patch.add("Mul", x_scale, scales))
        patch.follow("Cast", to=FLOAT32)
        _rebuild(patch, op_type, x, *operands, **node.attrs.stored)

    def static(self, layer: Layer, grid: Grid) -> None:
        """The same node, between DequantizeLinear nodes for its input, weights and bias."""
        node, patch = layer.node, Patch(layer.node)
        stored = self._bytes(layer)
        self._static.add(node)
        if node.input(0) not in self._rounded:
            patch.set_input(0, self._rounded_for(node, grid))
        bias, reader, position = _bias_of(layer)
        if bias is not None:
            stored = self._widened_for(layer, stored, bias, grid)
        levels = self._as_read(layer, stored.levels)
        zeros = self.storage.constant(stored, "zeros", np.zeros(stored.scales.shape, np.int8))
        axis = int(layer.kind is Kind.PRODUCT)
        weights = patch.add("DequantizeLinear", levels, self._scales(stored), zeros, axis=axis)
        old = node.inputs[1]
        patch.set_input(1, weights)
        remove_unused([old])
        if node.is_op("Gemm"):
            patch.set(transB=None)
        if bias is not None:
            scales = np.asarray(stored.scales * np.float32(grid.scale))
            whole = np.rint(bias.astype(float) / scales).astype(np.int32)
            Patch(reader).set_input(position, patch.add("DequantizeLinear", whole, scales, axis=0))

    def round_results(self, grids: Mapping[Outlet, Grid]) -> None:
        """Round some values for all their readers."""
        for value, grid in grids.items():
            assert value.producer is not None
            patch = Patch(value.producer)
            scale, zero = _parameters(patch, grid)
            patch.follow("DequantizeLinear", scale, zero)
            inner = patch.follow("QuantizeLinear", scale, zero)
            inner.consumers[0].doc = ROUNDS_ONLY
            self._rounded[value] = None

    def shield_float_layers(self) -> None:
        """ONNX Runtime itself quantises a float layer that it finds between two roundings."""
        for value in self._rounded:
            for node, index in list(looking.uses(value)):
                is_layer = not index and node.is_op("Conv", "ConvTranspose", "Gemm", "MatMul")
                if is_layer and node not in self._static:
                    patch = Patch(node)
                    patch.set_input(0, patch.add("Sum", value))
                    next(iter(patch.added)).doc = SHIELD

    def _rounded_for(self, node: Node, grid: Grid) -> Outlet:
        """A node's first input, rounded for it alone."""
        value, patch = node.inputs[0], Patch(node)
        if value not in self._levels:
            parameters = _parameters(patch, grid)
            levels = patch.add("QuantizeLinear", value, *parameters)
            assert levels.producer is not None
            levels.producer.doc = ROUNDS_ONLY
            self._levels[value] = [levels, *parameters]
        return patch.add("DequantizeLinear", *self._levels[value])

    def _dynamic_levels(self, node: Node) -> list[Outlet]:
        key = node.graph, node.inputs[0]
        if key not in self._dynamic:
            levels = Patch(node).add("DynamicQuantizeLinear", node.inputs[0])
            names = (unchecked.fresh_name(node.graph, role) for role in ("scale", "zero"))
            self._dynamic[key] = [levels, *map(Outlet, names)]
            assert levels.producer is not None
            Patch(levels.producer).set_outputs(self._dynamic[key])
        return self._dynamic[key]

    def _bytes(self, layer: Layer) -> Stored:
        is_tied = (layer.stored, layer.axis) in self.tied
        # Depthwise kernels widen before they multiply, and a lookup multiplies nothing.
        is_safe = layer.is_depthwise or (layer.kind is Kind.TABLE and not is_tied)
        limit = FULL_LIMIT if is_safe or self.storage.rounder.settings.full_range else SAFE_LIMIT
        layout = Layout.COLUMNS if layer.kind is Kind.PRODUCT and not is_tied else Layout.ROWS
        return self.storage.store(layer, layout, limit)

    def _as_read(self, layer: Layer, levels: Outlet) -> Outlet:
        is_turned = layer.kind is Kind.PRODUCT and (layer.stored, layer.axis) in self.tied
        return Patch(layer.node).add("Transpose", levels, perm=[1, 0]) if is_turned else levels

    def _scales(self, stored: Stored) -> Outlet:
        return self.storage.constant(stored, "scales", stored.scales)

    def _widened_for(self, layer: Layer, stored: Stored, bias: Array, grid: Grid) -> Stored:
        """Weights with scales large enough for int32 to hold the bias, as dead channels lack."""
        needed = np.abs(bias.astype(float)) / (grid.scale * _LARGEST_BIAS)
        needed = np.maximum(needed, 2 * float(_LEAST_SCALE) / grid.scale)
        if (stored.scales >= needed).all():
            return stored
        scales = np.maximum(stored.scales, needed if stored.scales.ndim else needed.max())
        levels = stored.levels.value
        assert levels is not None
        is_last = layer.kind is Kind.PRODUCT and (layer.stored, layer.axis) not in self.tied
        ratios = np.reshape(
            stored.scales / scales, [-1] + [1] * (0 if is_last else levels.ndim - 1)
        )
        own = Tensor.wrap(np.rint(levels * ratios).astype(np.int8))
        self.spare.append(stored.levels)
        name = f"{layer.stored.name}_levels"
        return Stored(Patch(layer.node).add_constant(own, name), np.asarray(scales, FLOAT32), None)


def _parameters(patch: Patch, grid: Grid) -> list[Outlet]:
    arrays = np.array(grid.scale, np.float32), np.array(grid.zero, np.uint8)
    return [patch.add_constant(Tensor.wrap(array)) for array in arrays]


def _bias_of(layer: Layer) -> tuple[Array | None, Node, int]:
    """A constant with a number for each channel, and the node and input that add it."""
    node, position = layer.node, 2
    if node.is_op("Gemm") and (node.attrs.get("alpha", 1), node.attrs.get("beta", 1)) != (1, 1):
        _to_matmul(node)
    if node.is_op("MatMul"):
        # Runtimes join the two into a Gemm, which is no integer kernel's with a bias in floats.
        if (adder := sole_reader(node.outputs[0], "Add")) is None:
            return None, node, position
        node, position = adder, int(adder.inputs[0] is node.outputs[0])
    bias = None if (value := node.input(position)) is None else value.value
    is_usable = bias is not None and bias.shape == (len(layer.rows),) and np.isfinite(bias).all()
    return bias if is_usable else None, node, position


def _to_matmul(node: Node) -> None:
    """Spell a Gemm out around a MatMul. The caller replaces its weights, and sees to `transB`."""
    if not node.is_op("Gemm"):
        return
    patch, settings = Patch(node), node.attrs.with_defaults()
    x, weights, bias = node.inputs[0], node.inputs[1], node.input(2)
    dtype = weights.dtype
    if bias is not None and (beta := settings["beta"]):
        patch.follow("Add", bias if beta == 1 else patch.add("Mul", bias, np.array(beta, dtype)))
    if settings["alpha"] != 1:
        patch.follow("Mul", np.array(settings["alpha"], dtype))
    patch.become("MatMul", patch.add("Transpose", x) if settings["transA"] else x, weights)


def _rebuild(patch: Patch, op_type: str, *operands: Operand, **attributes: Any) -> None:
    """Turn a node into another, and remove the weights that it alone read."""
    read = patch.node.reads
    patch.become(op_type, *operands, **attributes)
    remove_unused(read)
