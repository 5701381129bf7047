"""DequantizePacked: the block formats of GGUF files, each decoded for many blocks at once."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np
from onnx.helper import make_node

from graphkit.ops.schema import Trait, define
from graphkit.ops.support.arrays import check_choice
from graphkit.types import Array, as_dtype

# From bytes [blocks, block size] to float32 values, with the blocks on the first axis.
Decoder = Callable[[Array], Array]


class _Format(NamedTuple):
    elements: int
    size: int
    decode: Decoder


_FORMATS: dict[str, _Format] = {}
_ELEMENTS_AT_ONCE = 1 << 18
_NONLINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
# Twice the float4e2m1 values, so that they are integers.
_DOUBLED_FLOAT4 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12])
# Each codebook's rows and their width, and the block scale at which its format leaves them alone.
_CODEBOOKS = {
    "iq1_s": (2048, 8, 1),
    "iq2_xxs": (256, 8, 8),
    "iq2_xs": (512, 8, 8),
    "iq2_s": (1024, 8, 8),
    "iq3_xxs": (256, 4, 4),
    "iq3_s": (512, 4, 1),
}


@define("DequantizePacked", traits=Trait.DEQUANTIZES)
def dequantize_packed(
    x: Array, *, format: str, shape: Sequence[int], output_dtype: int = 1
) -> Array:
    """Decode the packed bytes of one quantised tensor."""
    check_choice("format", format, _FORMATS)
    elements, size, decode = _FORMATS[format]
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise ValueError(f"shape {list(shape)} does not end in whole blocks of {elements}")
    count = math.prod(shape) // elements
    if x.shape != (count * size,):
        raise ValueError(f"shape {list(shape)} needs {count * size} bytes, not shape {x.shape}")
    blocks = np.ascontiguousarray(x).reshape(count, size)
    y = np.empty((count, elements), as_dtype(output_dtype))
    step = _ELEMENTS_AT_ONCE // elements
    for start in range(0, count, step):
        y[start : start + step] = decode(blocks[start : start + step]).reshape(-1, elements)
    return y.reshape(shape)


def _format(name: str, elements: int, size: int) -> Callable[[Decoder], Decoder]:
    def register(decode: Decoder) -> Decoder:
        _FORMATS[f"gguf:{name}"] = _Format(elements, size, decode)
        return decode

    return register


def _half(blocks: Array, at: int) -> Array:
    return blocks[:, at : at + 2].view("<f2").astype(np.float32)


def _fields(words: Array, bits: int, run: int = 1, count: int | None = None) -> Array:
    """Unsigned bit fields. Each `run` of words gives all its lowest, then all the next."""
    shifts = np.arange(count or 8 * words.itemsize // bits, dtype=words.dtype)[:, None] * bits
    planes = (words.reshape(len(words), -1, 1, run) >> shifts) & (2**bits - 1)
    return np.asarray(planes, np.int16).reshape(len(words), -1)


def _scaled(scales: Array, values: Array, offsets: Array | None = None) -> Array:
    """Share the values of each block equally among its scales and offsets."""
    y: Array = scales[..., None] * values.astype(np.float32).reshape(*scales.shape, -1)
    if offsets is not None:
        y += offsets[..., None]
    return y


def _five_bits(data: Array) -> Array:
    return np.asarray(_fields(data[:, 4:], 4, 16) | _fields(data[:, :4], 1) << 4)


@_format("q1_0", 128, 18)
def _q1_0(b: Array) -> Array:
    return _scaled(_half(b, 0), 2 * _fields(b[:, 2:], 1) - 1)


@_format("q2_0", 64, 18)
def _q2_0(b: Array) -> Array:
    return _scaled(_half(b, 0), _fields(b[:, 2:], 2) - 1)


@_format("q4_0", 32, 18)
def _q4_0(b: Array) -> Array:
    return _scaled(_half(b, 0), _fields(b[:, 2:], 4, 16) - 8)


@_format("q4_1", 32, 20)
def _q4_1(b: Array) -> Array:
    return _scaled(_half(b, 0), _fields(b[:, 4:], 4, 16), _half(b, 2))


@_format("q5_0", 32, 22)
def _q5_0(b: Array) -> Array:
    return _scaled(_half(b, 0), _five_bits(b[:, 2:]) - 16)


@_format("q5_1", 32, 24)
def _q5_1(b: Array) -> Array:
    return _scaled(_half(b, 0), _five_bits(b[:, 4:]), _half(b, 2))


@_format("q8_0", 32, 34)
@_format("q8_1", 32, 36)
def _q8(b: Array) -> Array:
    return _scaled(_half(b, 0), b[:, -32:].view(np.int8))


@_format("q2_k", 256, 84)
def _q2_k(b: Array) -> Array:
    scales, minima = np.hsplit(_fields(b[:, :16], 4, 16), 2)
    return _scaled(_half(b, 80) * scales, _fields(b[:, 16:80], 2, 32), -_half(b, 82) * minima)


@_format("q3_k", 256, 110)
def _q3_k(b: Array) -> Array:
    scales = _fields(b[:, 96:104], 4, 8) + 16 * _fields(b[:, 104:108], 2, 4) - 32
    values = _fields(b[:, 32:96], 2, 32) + 4 * _fields(b[:, :32], 1, 32) - 4
    return _scaled(_half(b, 108) * scales, values)


@_format("q4_k", 256, 144)
@_format("q5_k", 256, 176)
def _q4_q5_k(b: Array) -> Array:
    # Eight scales and eight minima of six bits: the last four of each are split over two bytes.
    whole = b[:, 4:12] & 63
    split = _fields(b[:, 12:16], 4, 4) + 16 * (b[:, 4:12] >> 6)
    scales, minima = (np.hstack([whole[:, at : at + 4], split[:, at : at + 4]]) for at in (0, 4))
    values = _fields(b[:, -128:], 4, 32)
    if b.shape[1] > 144:
        values += 16 * _fields(b[:, 16:48], 1, 32)
    return _scaled(_half(b, 0) * scales, values, -_half(b, 2) * minima)


@_format("q6_k", 256, 210)
def _q6_k(b: Array) -> Array:
    values = _fields(b[:, :128], 4, 64) + 16 * _fields(b[:, 128:192], 2, 32) - 32
    return _scaled(_half(b, 208) * b[:, 192:208].view(np.int8), values)


@_format("q8_k", 256, 292)
def _q8_k(b: Array) -> Array:
    return _scaled(b[:, :4].view("<f4"), b[:, 4:260].view(np.int8))


@_format("iq4_nl", 32, 18)
def _iq4_nl(b: Array) -> Array:
    return _scaled(_half(b, 0), _NONLINEAR[_fields(b[:, 2:], 4, 16)])


@_format("iq4_xs", 256, 136)
def _iq4_xs(b: Array) -> Array:
    scales = _fields(b[:, 4:8], 4) + 16 * _fields(b[:, 2:4], 2) - 32
    return _scaled(_half(b, 0) * scales, _NONLINEAR[_fields(b[:, 8:], 4, 16)])


@_format("tq1_0", 256, 54)
def _tq1_0(b: Array) -> Array:
    # A byte is a fraction in base 3: multiplying by 3, modulo 256, brings up the next digit.
    runs = ((b[:, :32], 5), (b[:, 32:48], 5), (b[:, 48:52], 4))
    fractions = np.hstack([run * 3**digit for run, digits in runs for digit in range(digits)])
    return _scaled(_half(b, 52), fractions.astype(np.int16) * 3 // 256 - 1)


@_format("tq2_0", 256, 66)
def _tq2_0(b: Array) -> Array:
    return _scaled(_half(b, 64), _fields(b[:, :64], 2, 32) - 1)


@_format("mxfp4", 32, 17)
def _mxfp4(b: Array) -> Array:
    scales = np.ldexp(np.float32(1), b[:, :1].astype(np.int32) - 128)
    return _scaled(scales, _DOUBLED_FLOAT4[_fields(b[:, 1:], 4, 16)])


@_format("nvfp4", 64, 36)
def _nvfp4(b: Array) -> Array:
    # Unsigned float8e4m3 scales. Its NaN counts as zero, or as the number 480 with the top bit set.
    numbers = (b[:, :4] & 127).view(ml_dtypes.float8_e4m3fn).astype(np.float32)
    scales = np.where(b[:, :4] == 127, 0, np.nan_to_num(numbers, nan=480))
    return _scaled(scales / 2, _DOUBLED_FLOAT4[_fields(b[:, 4:], 4, 8)])


@functools.cache
def _codebook(name: str) -> Array:
    """The rows of an IQ codebook.

    The standard defines them as data, which onnx keeps to itself. So its reference implementation
    decodes blocks that name each row in turn, with no signs and with scales that come to one.
    """
    # Importing it takes longer than all of graphkit, and few models need it.
    from onnx.reference import ReferenceEvaluator

    count, width, scale = _CODEBOOKS[name]
    rows = np.arange(count).reshape(-1, 256 // width)
    low, high = rows % 256, rows[:, :1] // 256  # One block's rows have the same high bits.
    blocks = np.zeros((len(rows), _FORMATS[f"gguf:{name}"].size), np.uint8)
    blocks[:, :2].view("<f2")[:] = scale
    if name == "iq2_xxs":
        blocks[:, 2:].reshape(-1, 8, 8)[..., :4] = low.reshape(-1, 8, 4)
    elif name == "iq2_xs":
        blocks[:, 2:66].view("<u2")[:] = rows
    else:
        blocks[:, 2 : 2 + low.shape[1]] = low
    if name == "iq1_s":
        blocks[:, 34:].view("<u2")[:] = high * 0b001_001_001_001
    elif name in ("iq2_s", "iq3_s"):
        blocks[:, 66:74] = high * (0b01_01_01_01 if name == "iq2_s" else 0b11111111)
    node = make_node("DequantizePacked", ["x"], ["y"], format=f"gguf:{name}", shape=[count * width])
    (decoded,) = ReferenceEvaluator(node).run(None, {"x": blocks.ravel()})
    raised = 0.125 if name == "iq1_s" else 0
    table: Array = np.asarray(decoded).reshape(count, width) - raised
    return table


def _signed(name: str, rows: Array, sign_bytes: Array) -> Array:
    """Codebook rows, with each element negated where its bit is set."""
    magnitudes = _codebook(name)[rows].reshape(len(rows), -1)
    return np.where(_fields(sign_bytes, 1), -magnitudes, magnitudes)


def _with_parity(seven_bits: Array) -> Array:
    signs = seven_bits.astype(np.uint8)
    return np.asarray(signs + 128 * (np.bitwise_count(signs) % 2))


def _odd(scales: Array) -> Array:
    return 2 * scales.astype(np.float32) + 1


@_format("iq2_xxs", 256, 66)
def _iq2_xxs(b: Array) -> Array:
    rows = b[:, 2:].reshape(-1, 8, 8)[..., :4]
    words = b[:, 2:].view("<u4")[:, 1::2]
    values = _signed("iq2_xxs", rows, _with_parity(_fields(words, 7)))
    return _scaled(_half(b, 0) * _odd(words >> 28) / 8, values)


@_format("iq2_xs", 256, 74)
def _iq2_xs(b: Array) -> Array:
    words = b[:, 2:66].view("<u2")
    values = _signed("iq2_xs", words & 511, _with_parity(words >> 9))
    return _scaled(_half(b, 0) * _odd(_fields(b[:, 66:], 4)) / 8, values)


@_format("iq2_s", 256, 82)
def _iq2_s(b: Array) -> Array:
    values = _signed("iq2_s", b[:, 2:34] + 256 * _fields(b[:, 66:74], 2), b[:, 34:66])
    return _scaled(_half(b, 0) * _odd(_fields(b[:, 74:], 4)) / 8, values)


@_format("iq3_xxs", 256, 98)
def _iq3_xxs(b: Array) -> Array:
    words = b[:, 66:].view("<u4")
    values = _signed("iq3_xxs", b[:, 2:66], _with_parity(_fields(words, 7)))
    return _scaled(_half(b, 0) * _odd(words >> 28) / 4, values)


@_format("iq3_s", 256, 110)
def _iq3_s(b: Array) -> Array:
    values = _signed("iq3_s", b[:, 2:66] + 256 * _fields(b[:, 66:74], 1), b[:, 74:106])
    return _scaled(_half(b, 0) * _odd(_fields(b[:, 106:], 4)), values)


def _ternary(rows: Array, lowered: Array) -> Array:
    """Rows of the IQ1 codebook, in runs that are each raised or lowered by an eighth."""
    values = _codebook("iq1_s")[rows].reshape(*lowered.shape, -1)
    return np.asarray(values + np.where(lowered, -0.125, 0.125)[..., None])


@_format("iq1_s", 256, 50)
def _iq1_s(b: Array) -> Array:
    words = b[:, 34:].view("<u2")
    values = _ternary(b[:, 2:34] + 256 * _fields(words, 3, count=4), words >> 15)
    return _scaled(_half(b, 0) * _odd(words >> 12 & 7), values)


@_format("iq1_m", 256, 56)
def _iq1_m(b: Array) -> Array:
    nibbles, words = _fields(b[:, 32:48], 4), b[:, 48:].view("<u2")
    # The block's float16 scale is spread over the top four bits of the four words.
    spread = (words >> 12 << np.arange(0, 16, 4)).sum(axis=1, keepdims=True)
    scale = spread.astype(np.uint16).view(np.float16)
    values = _ternary(b[:, :32] + 256 * (nibbles & 7), nibbles >> 3)
    return _scaled(scale * _odd(_fields(words, 3, count=4)), values)
