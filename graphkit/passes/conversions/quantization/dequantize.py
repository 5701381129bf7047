"""Turns quantised weights, products and activations back into floats."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from graphkit.edit.patch import Patch, remove_unused
from graphkit.errors import GraphError, warn
from graphkit.ir import Module, Node, Outlet
from graphkit.ir.doors import editing, unchecked
from graphkit.ops import Trait, bind_kernel, can_fold, has_trait
from graphkit.passes.conversions import whole_model
from graphkit.passes.conversions.quantization.layers import sole_reader
from graphkit.passes.conversions.quantization.placement import MOVING_OPS
from graphkit.passes.conversions.quantization.spelling import ROUNDS_ONLY
from graphkit.passes.conversions.standard import to_standard
from graphkit.passes.inline_functions import inline_functions
from graphkit.passes.optimizations.no_ops import SHIELD
from graphkit.types import FLOAT32, Array, Tensor, is_float, is_integer, limits_of

_INTEGER_OPS = {"ConvInteger": "Conv", "MatMulInteger": "MatMul"}
_QLINEAR_OPS = {"QLinearConv": "Conv", "QLinearMatMul": "MatMul"}
_QUANTIZED_OPS = (
    "DequantizeLinear", "DynamicQuantizeLinear", "QuantizeLinear", *_INTEGER_OPS, *_QLINEAR_OPS,
)  # fmt: skip
_LAYOUT_DEFAULTS = (("axis", 1), ("block_size", 0))
_MAX_DEPTH = 16
"""The most nodes that unpack a constant, or lie between a value's levels and their reader."""


def dequantize(module: Module) -> None:
    """Store weights as the floats that their levels stand for, and stop rounding activations.

    A warning names what stays quantised. A failure changes nothing.
    """
    with module.edit():
        whole_model.settle(module)
        if any(_is_quantized(node) for f in module.functions for node in f.all_nodes()):
            inline_functions(module)
        if any(_is_quantized(n) and not n.is_op(n.op_type) for n in module.graph.all_nodes()):
            to_standard(module)
        faulty, changes = whole_model.settle(module), 0
        for op_types, rewrite in _REWRITES:
            nodes = [node for node in module.graph.all_nodes() if node.is_op(*op_types)]
            changes += sum(rewrite(n) for n in nodes if editing.is_live(n) and n not in faulty)
        whole_model.trust_declarations(module)
        if fault := whole_model.first_new_fault(module, faulty):
            raise GraphError(f"Cannot dequantise. {fault[1]}")
        if left := Counter(n.op_type for n in module.graph.all_nodes() if _is_quantized(n)):
            listed = ", ".join(f"{count} {name}" for name, count in left.most_common())
            warn(f"These stay, since their levels are inputs, outputs or computed with: {listed}.")
        elif not changes:
            warn("Nothing was dequantised: the model has no quantised operators.")


def _is_quantized(node: Node) -> bool:
    if node.schema is not None and node.schema.is_vendors and node.op_type.startswith("Q"):
        return any(
            value is not None and _is_narrow(value) for value in (*node.inputs, *node.outputs)
        )
    is_vendors_product = node.op_type in ("DynamicQuantizeMatMul", "MatMulIntegerToFloat")
    is_widening = has_trait(node.schema, Trait.DEQUANTIZES)
    return is_vendors_product or is_widening or node.is_op(*_QUANTIZED_OPS)


def _is_narrow(value: Outlet) -> bool:
    return value.dtype is not None and is_integer(value.dtype) and value.dtype.itemsize < 4


def _spell_qlinear(node: Node) -> bool:
    """The float operator between DequantizeLinear and QuantizeLinear."""
    patch, op_type = Patch(node), _QLINEAR_OPS[node.op_type]
    x, weights, result = (list(node.inputs[start:end]) for start, end in ((0, 3), (3, 6), (6, 8)))
    x_scale, scales, zeros, levels = (_computed(v) for v in (x[1], *weights[1:], weights[0]))
    if x_scale is None or x_scale.size != 1 or scales is None or zeros is None or scales.ndim > 1:
        return False
    if levels is not None:
        shape = [-1] + [1] * (levels.ndim - 1) if op_type == "Conv" else [-1]
        real = (levels - zeros.astype(FLOAT32).reshape(shape)) * scales.reshape(shape)
        operands: list[Any] = [real.astype(scales.dtype)]
    elif scales.size == 1:
        operands = [patch.add("DequantizeLinear", *weights)]
    else:
        return False
    if (bias := node.input(8)) is not None:
        gains = np.asarray(x_scale.reshape(()) * scales)
        whole = _computed(bias)
        operands.append(
            patch.add("Mul", patch.add("Cast", bias, to=gains.dtype), gains)
            if whole is None
            else (whole * gains).astype(gains.dtype)
        )
    read, real_x = node.reads, patch.add("DequantizeLinear", *x)
    patch.follow("QuantizeLinear", *result)
    patch.become(op_type, real_x, *operands, **node.attrs.stored)
    remove_unused(read)
    return True


def _integer_layer(node: Node) -> bool:
    """An integer product that is cast and scaled, with or without a whole bias before that."""
    value, bias = node.outputs[0], None
    if added := sole_reader(value, "Add"):
        bias, value = _computed(_other(added, value)), added.outputs[0]
    cast = sole_reader(value, "Cast")
    scaling = cast and sole_reader(cast.outputs[0], "Mul")
    if cast is None or scaling is None or (added and bias is None):
        return False
    levels, source = _computed(node.inputs[1]), _quantizer_of(node.inputs[0])
    zeros = np.zeros(()) if node.input(3) is None else _computed(node.inputs[3])
    if levels is None or zeros is None or source is None or cast.outputs[0].dtype != FLOAT32:
        return False
    x_scale, x_zero = _parameters(source)
    gains = _per_unit(_other(scaling, cast.outputs[0]), x_scale)
    if gains is None or not _is_same(node.input(2), x_zero) or not _is_single(x_scale):
        return False
    is_conv = node.is_op("ConvInteger")
    channels, trailing = (len(levels), levels.ndim - 2) if is_conv else (levels.shape[-1], 0)
    is_by_channel = gains.size == 1 or (
        gains.size == channels and gains.shape[-1 - trailing :][:1] == (channels,)
    )
    is_by_channel &= gains.ndim <= max(len(value.shape or ()), trailing + 1) and levels.ndim > 1
    fixed_scale = _computed(x_scale)
    if not is_by_channel or zeros.ndim > 1 or (bias is not None and fixed_scale is None):
        return False
    shape = [-1] + [1] * (levels.ndim - 1) if is_conv else [-1]
    weights = (levels - zeros.astype(FLOAT32).reshape(shape)) * gains.reshape(shape)
    patch, read = Patch(node), node.reads
    x = _unrounded(patch, node.inputs[0], source)
    patch.become(_INTEGER_OPS[node.op_type], x, weights.astype(FLOAT32), **node.attrs.stored)
    result, end = node.outputs[0], Patch(scaling)
    unchecked.set_declared(result, None)
    if bias is not None:
        result = end.add("Add", result, (bias * gains * fixed_scale).astype(FLOAT32))
    end.replace([(scaling.outputs[0], result)])
    remove_unused(read)
    return True


def _per_unit(gain: Outlet, x_scale: Outlet) -> Array | None:
    """The constant that an input's scale is multiplied by, to give some gain."""
    whole, unit, product = _computed(gain), _computed(x_scale), gain.producer
    if whole is not None and unit is not None and unit.size == 1:
        return np.asarray(whole / unit.reshape(()))
    if product is not None and product.is_op("Mul") and any(v is x_scale for v in product.inputs):
        return _computed(_other(product, x_scale))
    return None


def _table(node: Node) -> bool:
    """Levels that are gathered, cast, and multiplied by one scale or by gathered ones."""
    levels = node.inputs[0].value if _is_narrow(node.inputs[0]) else None
    cast = sole_reader(node.outputs[0], "Cast")
    scaling = cast and sole_reader(cast.outputs[0], "Mul")
    if levels is None or cast is None or scaling is None or node.attrs.get("axis", 0):
        return False
    factor = _other(scaling, cast.outputs[0])
    lookup, shape = factor.producer, tuple[int, ...]()
    if lookup and lookup.is_op("Gather") and not lookup.attrs.get("axis", 0):
        if lookup.inputs[1] is not node.inputs[1]:
            return False
        factor, shape = lookup.inputs[0], (len(levels), *[1] * (levels.ndim - 1))
    scales = factor.value
    if scales is None or scales.shape != shape or not is_float(scales.dtype):
        return False
    table = _constant(node.inputs[0], (levels * scales).astype(scales.dtype))
    patch = Patch(scaling)
    patch.replace([(scaling.outputs[0], patch.add("Gather", table, node.inputs[1]))])
    return True


def _linear(node: Node) -> bool:
    """DequantizeLinear of a constant, of entries of one, or of what was just quantised."""
    patch, result, levels = Patch(node), node.outputs[0], node.inputs[0]
    if (real := _computed(result)) is not None:
        patch.replace([(result, _constant(levels, real, patch))])
        return True
    if (lookup := levels.producer) and lookup.is_op("Gather") and _is_single(node.inputs[1]):
        arrays = [v if v is None else _computed(v) for v in (lookup.inputs[0], *node.inputs[1:])]
        if all((a is None) == (v is None) for a, v in zip(arrays, node.inputs, strict=True)):
            table = _constant(levels, _run(node, arrays), patch)
            entries = patch.add("Gather", table, lookup.inputs[1], **lookup.attrs.stored)
            patch.replace([(result, entries)])
            return True
    source = _quantizer_of(levels)
    if source is None or source.inputs[0].dtype != result.dtype:
        return False
    scale, zero = _parameters(source)
    is_alike = _is_single(scale) or (
        source is levels.producer
        and all(source.attrs.get(k, v) == node.attrs.get(k, v) for k, v in _LAYOUT_DEFAULTS)
    )
    if not (is_alike and _is_same(scale, node.inputs[1]) and _is_same(zero, node.input(2))):
        return False
    patch.replace([(result, _unrounded(patch, levels, source))])
    return True


def _shield(node: Node) -> bool:
    if node.doc != SHIELD or len(node.inputs) > 2:
        return False
    node.doc = ""
    if len(node.inputs) == 1:
        Patch(node).replace([(node.outputs[0], node.inputs[0])])
    else:
        Patch(node).become("Add", *node.inputs)
    return True


def _quantizer_of(levels: Outlet) -> Node | None:
    """The node that made some levels, which may have been moved since."""
    for _ in range(_MAX_DEPTH):
        node = levels.producer
        if node is None or levels is not node.outputs[0]:
            return None
        if node.is_op("DynamicQuantizeLinear"):
            return node
        if node.is_op("QuantizeLinear"):
            return node if node.doc == ROUNDS_ONLY or _limits(node) is not None else None
        if not node.is_op(*MOVING_OPS):
            return None
        levels = node.inputs[0]
    return None


def _parameters(quantizer: Node) -> tuple[Outlet, Outlet | None]:
    if quantizer.is_op("DynamicQuantizeLinear"):
        return quantizer.outputs[1], quantizer.outputs[2]
    return quantizer.inputs[1], quantizer.input(2)


def _limits(quantizer: Node) -> tuple[Array, Array] | None:
    """The least and greatest numbers that a QuantizeLinear node keeps, if they are constant."""
    (scale, zero), dtype = _parameters(quantizer), quantizer.outputs[0].dtype
    step, origin = _computed(scale), np.zeros(1) if zero is None else _computed(zero)
    if step is None or origin is None or dtype is None or step.size != 1 or not is_integer(dtype):
        return None
    info = limits_of(dtype)
    ends = (np.array([info.min, info.max], float) - origin.astype(float).ravel()) * step.ravel()
    low, high = np.sort(ends).astype(step.dtype)
    return np.asarray(low), np.asarray(high)


def _unrounded(patch: Patch, levels: Outlet, quantizer: Node) -> Outlet:
    """The numbers that some levels were rounded from, moved as the levels were."""
    node = levels.producer
    assert node is not None
    if node is not quantizer:
        inner = _unrounded(patch, node.inputs[0], quantizer)
        return patch.add(node.op_type, inner, *node.inputs[1:], **node.attrs.stored)
    x: Outlet = node.inputs[0]
    source = x.producer
    is_plain = node.is_op("DynamicQuantizeLinear") or node.doc == ROUNDS_ONLY
    if is_plain or source is None or source.is_op("Clip", *MOVING_OPS):
        return x
    # Its range may be all that is left of a Relu or a Clip.
    limits = _limits(node)
    assert limits is not None
    low, high = limits
    if node.graph.opset < 11:
        return patch.add("Clip", x, min=float(low), max=float(high))
    return patch.add("Clip", x, low, high)


def _computed(value: Outlet, depth: int = _MAX_DEPTH) -> Array | None:
    """A constant, or what a few nodes make of constants."""
    node, array = value.producer, value.value
    if array is not None or node is None or not depth or len(node.outputs) > 1:
        return array
    facts = [None if each is None else each.fact for each in node.inputs]
    if node.subgraphs or not node.schema or not can_fold(node.schema, node.attrs.stored, facts):
        return None
    arrays: list[Array | None] = []
    for each in node.inputs:
        arrays.append(None if each is None else _computed(each, depth - 1))
        if each is not None and arrays[-1] is None:
            return None
    return _run(node, arrays)


def _run(node: Node, arrays: list[Array | None]) -> Array:
    assert node.schema is not None
    with np.errstate(all="ignore"):
        return np.asarray(bind_kernel(node.schema, node.attrs.stored, 1)(*arrays)[0])


def _constant(levels: Outlet, array: Array, patch: Patch | None = None) -> Outlet:
    name = levels.name.removesuffix("_levels") if levels.name.endswith("_levels") else ""
    return (patch or Patch(levels.graph)).add_constant(
        Tensor.wrap(np.asarray(array, order="C")), name
    )


def _other(node: Node, operand: Outlet) -> Outlet:
    other: Outlet = node.inputs[1 if node.inputs[0] is operand else 0]
    return other


def _is_single(scale: Outlet) -> bool:
    return scale.shape in ((), (1,))


def _is_same(first: Outlet | None, second: Outlet | None) -> bool:
    """Whether two scales or zero points are equal. One that is omitted is zero."""
    if first is second:
        return True
    a, b = (np.zeros(()) if value is None else _computed(value) for value in (first, second))
    if a is None or b is None or not (a.shape == b.shape or 1 in (a.size, b.size)):
        return False
    return bool((a.astype(float) == b.astype(float)).all())


_REWRITES: tuple[tuple[tuple[str, ...], Callable[[Node], bool]], ...] = (
    (tuple(_QLINEAR_OPS), _spell_qlinear),
    (tuple(_INTEGER_OPS), _integer_layer),
    (("Gather",), _table),
    (("DequantizeLinear",), _linear),
    (("Sum",), _shield),
)
