"""Constant matrices that a model stores narrow, and that a provider may read as they are stored.

To everything else such a constant is an ordinary tensor, which is widened when it is first read.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import attrs
import numpy as np

from graphkit.formats.binary.tensors import PACKED_BITS, Contents
from graphkit.ops import Fact, OpSchema
from graphkit.ops.microsoft.packed_weights import INT8_ACCURACY, unpacked_array
from graphkit.ops.schema.opset import MICROSOFT_DOMAIN
from graphkit.types import FLOAT32, Array, DType, Tensor, TensorType, as_dtype, is_float

_SIGNED_LEVELS = frozenset(map(as_dtype, ("int2", "int4", "int8")))
_LEVELS = _SIGNED_LEVELS.union(map(as_dtype, ("uint2", "uint4", "uint8")))
_HALVES = frozenset(map(as_dtype, ("float16", "bfloat16")))
# Reading fewer elements narrow would not repay compiling another kernel.
_FEWEST_ELEMENTS = 1024


@attrs.frozen(eq=False)
class Narrow:
    """A stored matrix of 16-bit floats, or of integers that stand for (level - zero) * scale."""

    data: Tensor
    dtype: DType
    """Of one element. Those of less than a byte share bytes, the first in the lowest bits."""
    shape: tuple[int, ...]
    pitch: int
    """The elements from the start of one stored row to the next."""
    block: tuple[int, ...]
    """The stored rows and columns that share a scale and a zero."""
    scales: Tensor | None = None
    zeros: Tensor | int = 0
    transposed: bool = False
    """Whether the constant is the transpose of what is stored."""
    may_round_input: bool = False
    """Whether the model lets a product round its other operand to eight bits."""

    @classmethod
    def whole(cls, matrix: Tensor) -> Narrow:
        """A matrix whose elements stand for themselves."""
        return cls(matrix, matrix.dtype, matrix.shape, matrix.shape[1], matrix.shape)

    @property
    def bits(self) -> int:
        """The size of one element."""
        return PACKED_BITS.get(self.dtype, 8 * self.dtype.itemsize)

    @property
    def holds_levels(self) -> bool:
        """Whether the elements are integers."""
        return self.dtype in _LEVELS

    @property
    def sign_bit(self) -> int:
        """What flipping a signed level's top bit adds to it. Unsigned levels have 0."""
        return 1 << self.bits - 1 if self.dtype in _SIGNED_LEVELS else 0

    @property
    def turned(self) -> Narrow:
        """The constant's transpose."""
        return attrs.evolve(self, transposed=not self.transposed)

    def stored_bytes(self) -> Array:
        """All the rows, end to end. This is no copy if they come from a file."""
        if self.data.dtype in PACKED_BITS:
            return np.frombuffer(Contents(self.data).fetch(), np.uint8)
        return np.ascontiguousarray(self.data.numpy()).reshape(-1).view(np.uint8)

    def fields(self) -> Array:
        """The stored matrix, with the bits of each element as an unsigned integer."""
        rows, cols = self.shape
        if self.bits >= 8:
            fields = self.data.numpy().view(f"u{self.dtype.itemsize}")
        else:
            fields = unpacked_array(self.stored_bytes(), self.bits, 1, rows * self.pitch)
        return fields.reshape(rows, self.pitch)[:, :cols]

    def parameters(self) -> tuple[Array, Array]:
        """Each stored block's scale and zero in float32. The zeros are for unsigned levels."""
        grid = [math.ceil(size / side) for size, side in zip(self.shape, self.block, strict=True)]

        def spread(given: Tensor | int) -> Array:
            values = np.asarray(given, FLOAT32)
            return values.reshape(grid if values.size > 1 else ())

        scales, zeros = spread(self.scales or 1), spread(self.zeros) + np.float32(self.sign_bit)
        return np.broadcast_to(scales, grid), np.broadcast_to(zeros, grid)

    def widened(self) -> Array:
        """The constant, in float32."""
        if not self.holds_levels:
            values = self.fields().view(self.dtype).astype(FLOAT32)
        else:
            values = (self.fields() ^ self.sign_bit).astype(FLOAT32)
            scales, zeros = self.parameters()
            values -= self._for_each_element(zeros)
            values *= self._for_each_element(scales)
        return values.T if self.transposed else values

    def _for_each_element(self, grid: Array) -> Array:
        for axis, side in enumerate(self.block):
            grid = grid.repeat(side, axis) if side > 1 and grid.shape[axis] > 1 else grid
        return grid[: self.shape[0], : self.shape[1]]


@attrs.define(eq=False, repr=False)
class NarrowTensor(Tensor):
    """A constant that remembers its narrow form."""

    narrow: Narrow = attrs.field(kw_only=True)

    @classmethod
    def of(cls, narrow: Narrow, dtype: DType) -> NarrowTensor:
        """The constant that a narrow matrix stands for."""

        def read() -> Array:
            with np.errstate(all="ignore"):
                return narrow.widened().astype(dtype, copy=False)

        shape = narrow.shape[::-1] if narrow.transposed else narrow.shape
        return cls(dtype, shape, read=read, narrow=narrow)


@attrs.define(eq=False, repr=False)
class QuantizedFilters(Tensor):
    """A convolution's float32 weights, which remember their bytes.

    There is one scale and zero point for them all, or one for each output channel.
    """

    levels: Tensor = attrs.field(kw_only=True)
    scales: Tensor = attrs.field(kw_only=True)
    zeros: Tensor | None = attrs.field(kw_only=True)


def _filters(
    attributes: Mapping[str, Any], x: Tensor, scales: Tensor, zeros: Tensor | None = None
) -> QuantizedFilters | None:
    by_channel = attributes.get("axis", 1) in (0, -len(x.shape))
    shapes = [(), (1,), *[x.shape[:1]] * by_channel]
    if (
        x.dtype not in (np.int8, np.uint8)
        or scales.dtype != FLOAT32
        or attributes.get("block_size")
    ):
        return None
    if any(each.shape not in shapes for each in (scales, zeros) if each is not None):
        return None

    def read() -> Array:
        zero, scale = (np.asarray(each, FLOAT32) for each in (zeros or 0, scales))
        with np.errstate(all="ignore"):
            return cast("Array", ((x.numpy().T - zero) * scale).T)

    return QuantizedFilters(FLOAT32, x.shape, read=read, levels=x, scales=scales, zeros=zeros)


def narrow_form(tensor: object) -> Narrow | None:
    """How a constant is stored, if that is narrower than its type."""
    return tensor.narrow if isinstance(tensor, NarrowTensor) else None


def folded_narrow(
    schema: OpSchema, attributes: Mapping[str, Any], inputs: Sequence[Fact | None], result: Fact
) -> Tensor | None:
    """A node's constant result, without computing it, if the node only widens or turns weights."""
    find = _FINDERS.get(schema.name) if schema.is_standard else None
    if find is None or any(fact and not isinstance(fact.tensor, Tensor) for fact in inputs):
        return None
    tensors = [fact and fact.tensor for fact in inputs]
    if not isinstance(tensors[0], Tensor) or not isinstance(result.type, TensorType):
        return None
    if len(tensors[0].shape) > 2 and find is _dequantize and result.type.dtype == FLOAT32:
        return _filters(schema.with_defaults(attributes), *cast("list[Tensor]", tensors))
    if len(tensors[0].shape) != 2 or tensors[0].size < _FEWEST_ELEMENTS:
        return None
    narrow = find(result.type.dtype, schema.with_defaults(attributes), *tensors)
    return None if narrow is None else NarrowTensor.of(narrow, result.type.dtype)


def _cast(to: DType, attributes: Mapping[str, Any], x: Tensor) -> Narrow | None:
    keeps_levels = to in (FLOAT32, np.float16, np.int8) and x.dtype in PACKED_BITS
    is_exact = keeps_levels if x.dtype in _LEVELS else (to == FLOAT32 and x.dtype in _HALVES)
    return Narrow.whole(x) if is_exact and narrow_form(x) is None else None


def _transpose(to: DType, attributes: Mapping[str, Any], x: Tensor) -> Narrow | None:
    narrow = narrow_form(x)
    return narrow.turned if narrow and list(attributes.get("perm") or (1, 0)) == [1, 0] else narrow


def _dequantize(
    to: DType, attributes: Mapping[str, Any], x: Tensor, scales: Tensor, zeros: Tensor | None = None
) -> Narrow | None:
    if x.dtype not in _LEVELS or not is_float(to):
        return None
    block, axis, size = list(x.shape), attributes.get("axis", 1), attributes.get("block_size", 0)
    if scales.size != 1:
        block[1 - axis % 2], block[axis] = (1, size) if size else (x.shape[1 - axis % 2], 1)
    if scales.size != math.prod(map(math.ceil, np.divide(x.shape, block))):
        return None
    if zeros is not None and zeros.size != 1 and zeros.shape != scales.shape:
        return None
    return Narrow(x, x.dtype, x.shape, x.shape[1], tuple(block), scales, zeros or 0)


_FINDERS: Mapping[str, Callable[..., Narrow | None]] = {
    "Cast": _cast,
    "DequantizeLinear": _dequantize,
    "Identity": lambda to, attributes, x: narrow_form(x),
    "Transpose": _transpose,
}


def packed_weights(
    schema: OpSchema | None, attributes: Mapping[str, Any], inputs: Sequence[Fact | None]
) -> NarrowTensor | None:
    """The [K, N] matrix that a MatMulNBits multiplies by, if it is a constant in regular blocks."""
    if schema is None or (schema.domain, schema.name) != (MICROSOFT_DOMAIN, "MatMulNBits"):
        return None
    given = schema.with_defaults(attributes)
    depth, width, block, bits = (given[name] for name in ("K", "N", "block_size", "bits"))
    facts = [*inputs[1:5], None, None][:4]
    data, scales, zeros, groups = (fact and fact.tensor for fact in facts)
    if not schema.is_built_in or any(fact and not fact.tensor for fact in facts):
        return None
    if groups or given["weight_prepacked"] or bits not in (2, 4, 8) or block * bits % 8:
        return None
    blocks = math.ceil(depth / block)
    if not isinstance(data, Tensor) or data.size != width * blocks * block * bits // 8:
        return None
    if not isinstance(scales, Tensor) or scales.size != width * blocks:
        return None
    if zeros is not None and not (isinstance(zeros, Tensor) and zeros.size):
        return None
    narrow = Narrow(
        data, as_dtype(f"uint{bits}"), (width, depth), blocks * block, (1, block), scales,
        1 << bits - 1 if zeros is None else _one_for_each_block(zeros, bits, width, blocks),
        transposed=True, may_round_input=given["accuracy_level"] == INT8_ACCURACY,
    )  # fmt: skip
    return NarrowTensor.of(narrow, scales.dtype)


def _one_for_each_block(zeros: Tensor, bits: int, width: int, blocks: int) -> Tensor:
    if zeros.dtype != np.uint8:
        return zeros

    def read() -> Array:
        return unpacked_array(zeros.numpy(), bits, width, blocks)

    return Tensor.lazy(zeros.dtype, (width, blocks), read)
