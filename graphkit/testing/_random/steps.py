"""The steps that random models are built from.

No step makes an empty tensor, and none has a jump or a pole where rounding is likely to land.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from graphkit.ir import Function, Outlet
from graphkit.testing._random.draft import Draft, Step
from graphkit.types import Shape

_MAX_DEPTH = 2
_END = 2**63 - 1

_UNARY: tuple[Callable[[Outlet], Outlet], ...] = (
    Outlet.relu,
    Outlet.identity,
    Outlet.neg,
    Outlet.abs,
    Outlet.tanh,
    Outlet.sigmoid,
    Outlet.erf,
    Outlet.softsign,
    lambda x: x.leaky_relu(0.25),
    lambda x: x.clip(-0.5, 1.0),
    lambda x: x.clip(max=0.25),
    lambda x: x.tanh().exp(),
    lambda x: (x * x + 1).sqrt(),
    lambda x: x.graph.op.Dropout(x),
)
_BINARY: tuple[Callable[[Outlet, Outlet], Outlet], ...] = (
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * b.clip(-2, 2),
    lambda a, b: (a * b).tanh(),
    lambda a, b: a / (b.abs() + 1),
    Outlet.maximum,
    Outlet.minimum,
)


# Element by element


def _unary(draft: Draft, x: Outlet, shape: Shape) -> Outlet:
    return draft.pick(_UNARY)(x)


def _binary(draft: Draft, x: Outlet, shape: Shape) -> Outlet:
    other, combine = draft.partner(shape), draft.pick(_BINARY)
    return combine(other, x) if draft.one_in(2) else combine(x, other)


def _select(draft: Draft, x: Outlet, shape: Shape) -> Outlet:
    return (draft.partner(shape) > draft.array()).where(x, draft.partner(shape))


def _casts(draft: Draft, x: Outlet, shape: Shape) -> Outlet:
    # The offset keeps exact values, such as the zeros of Relu, away from the jumps.
    x = x.clip(-8, 8) + draft.array()
    for _ in range(draft.below(3)):
        x = x.cast(draft.pick([np.float64, np.float32, np.int32, np.int64, np.int8, np.bool_]))
    return x.cast(np.float32)


def _gelu(draft: Draft, x: Outlet, shape: Shape) -> Outlet:
    if draft.one_in(2):
        gate = 1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh()
    else:
        gate = (x / draft.pick([math.sqrt(2), 1.5])).erf() + 1
    return x * 0.5 * gate if draft.one_in(2) else x * gate * 0.5


# Layout


def _transpose(draft: Draft, x: Outlet, shape: Shape) -> Outlet | None:
    if not shape:
        return None
    axes = list(range(len(shape)))
    order = [axes.pop(draft.below(len(axes))) for _ in shape]
    return x.transpose() if draft.one_in(4) else x.transpose(order)


def _reshape(draft: Draft, x: Outlet, shape: Shape) -> Outlet:
    """Keep the first axes, by 0 or by their sizes, and merge the rest."""
    kept = shape[: draft.below(len(shape) + 1)]
    sizes = [dim if isinstance(dim, int) and draft.one_in(2) else 0 for dim in kept]
    result: Outlet = draft.graph.op.Reshape(x, [*sizes, -1])
    return result


def _computed_reshape(draft: Draft, x: Outlet, shape: Shape) -> Outlet | None:
    """Reshape to sizes that are read from a shape, as exporters write it."""
    if not shape:
        return None
    op = draft.graph.op
    alike = [value for value in draft.values if value.shape == shape and None not in shape]
    sizes = [op.Shape(draft.pick([x, *alike])).gather(axis) for axis in range(len(shape))]
    if draft.one_in(3):
        sizes.reverse()
    if len(sizes) > 1 and draft.one_in(2):
        sizes[-2:] = [sizes[-2] * sizes[-1] if draft.one_in(2) else draft.graph.constant(-1)]
    result: Outlet = op.Reshape(x, op.Concat(*(size.unsqueeze(0) for size in sizes), axis=0))
    return result


def _squeeze(draft: Draft, x: Outlet, shape: Shape) -> Outlet:
    ones = [axis for axis, dim in enumerate(shape) if dim == 1]
    if ones and not draft.one_in(3):
        return x.squeeze(draft.pick(ones))
    return x.unsqueeze(draft.axis(len(shape) + 1))


def _flatten(draft: Draft, x: Outlet, shape: Shape) -> Outlet | None:
    return draft.graph.op.Flatten(x, axis=draft.axis(len(shape))) if shape else None


def _slice(draft: Draft, x: Outlet, shape: Shape) -> Outlet | None:
    if not shape:
        return None
    axis = draft.axis(len(shape))
    size = shape[axis]
    start = draft.below(size) if isinstance(size, int) else 0
    end = draft.pick([_END, start + 1, start + 2])
    step = draft.pick([1, 1, 2, -1]) if draft.graph.opset >= 10 else 1
    return x.flip(axis) if step < 0 else x.slice([start], [end], [axis], [step])


def _gather(draft: Draft, x: Outlet, shape: Shape) -> Outlet | None:
    if not shape:
        return None
    axis = draft.axis(len(shape))
    size = shape[axis]
    indices = [draft.below(size) if isinstance(size, int) else 0 for _ in range(2)]
    return x.gather(indices[0] if draft.one_in(2) else indices, axis)


def _concat(draft: Draft, x: Outlet, shape: Shape) -> Outlet | None:
    if not shape:
        return None
    alike = [value for value in draft.values if value.shape == shape and None not in shape]
    others = [draft.pick([x, *alike]) for _ in range(draft.below(3))]
    result: Outlet = draft.graph.op.Concat(x, *others, axis=draft.axis(len(shape)))
    return result


def _split(draft: Draft, x: Outlet, shape: Shape) -> Outlet | None:
    for axis, size in enumerate(shape):
        if isinstance(size, int) and size > 1:
            return draft.pick(x.split([1, size - 1], axis))
    return None


def _pad(draft: Draft, x: Outlet, shape: Shape) -> Outlet | None:
    if not shape:
        return None
    spatial = [(draft.below(2), draft.below(2)) for _ in shape[2:] or shape[-1:]]
    pads = [(0, 0)] * (len(shape) - len(spatial)) + spatial
    return x.pad(pads, mode="edge") if draft.one_in(4) else x.pad(pads, draft.pick([None, 0, 1]))


def _expand(draft: Draft, x: Outlet, shape: Shape) -> Outlet:
    op = draft.graph.op
    if draft.one_in(2):
        fill = op.ConstantOfShape(op.Shape(x), value=np.array([draft.below(3)], np.float32))
        return x + op.Expand(fill, op.Shape(draft.partner(shape))) if shape else x + fill
    if shape and draft.one_in(2):
        return x.tile([draft.pick([1, 1, 2]) for _ in shape])
    result: Outlet = op.Expand(x, [draft.pick([1, 2]) if dim == 1 else 1 for dim in (1, *shape)])
    return result


# Layers


def _reduce(draft: Draft, x: Outlet, shape: Shape) -> Outlet | None:
    reduce = draft.pick([x.reduce_mean, x.reduce_sum, x.reduce_max, x.reduce_min])
    return reduce([draft.axis(len(shape))], not draft.one_in(3)) if shape else None


def _softmax(draft: Draft, x: Outlet, shape: Shape) -> Outlet | None:
    return x.softmax(draft.axis(len(shape))) if shape else None


def _dense(draft: Draft, x: Outlet, shape: Shape) -> Outlet | None:
    if len(shape) == 1 and draft.one_in(2):
        x, shape = x.unsqueeze(1), (*shape, 1)
    size = shape[-1] if shape else None
    if not isinstance(size, int):
        return None
    width = 1 + draft.below(4)
    weights = draft.graph.constant(draft.array(width, size, scale=size**-0.5))
    if len(shape) == 2 and draft.one_in(3):
        return x.gemm(weights, draft.array(width), alpha=0.5, beta=2.0, trans_b=True)
    return x @ weights.transpose() + draft.partner((*shape[:-1], width))


def _convolution(draft: Draft, x: Outlet, shape: Shape) -> Outlet | None:
    """A convolution, perhaps with padding before it, and a batch norm or a scale after it."""
    if len(shape) in (1, 2):
        return _convolution(draft, x.unsqueeze(0), (1, *shape))
    if len(shape) == 3 and not isinstance(shape[1], int):
        return _convolution(draft, x.unsqueeze(1), (shape[0], 1, *shape[1:]))
    channels, rank = shape[1] if 3 <= len(shape) <= 4 else None, len(shape) - 2
    if not isinstance(channels, int):
        return None
    if draft.one_in(2):
        x = x.pad([(0, 0), (0, 0), *[(draft.below(2), 1)] * rank], draft.pick([None, 0, 1]))
    group, width = draft.pick([1, channels]), draft.pick([1, 2])
    transposed = draft.one_in(4)
    layout = (channels, width) if transposed else (width * group, channels // group)
    weights = draft.array(*layout, *[2] * rank, scale=(2**rank * channels / group) ** -0.5)
    channels = width * group
    bias = draft.array(channels) if draft.one_in(2) else None
    if transposed:
        x = x.conv_transpose(weights, bias, group=group)
    elif draft.one_in(4):
        x = x.conv(weights, bias, group=group, auto_pad="SAME_UPPER")
    else:
        x = x.conv(weights, bias, group=group, pads=[1] * rank + [0] * rank, strides=width)
    if draft.one_in(2):
        scale, shift, mean, spread = (draft.array(channels) for _ in range(4))
        x = x.batch_norm(scale, shift, mean, abs(spread) + 0.5, draft.pick([1e-5, 0.5]))
    other = draft.constant((channels, *[1] * rank))
    return draft.pick([x.add, x.mul])(other) if draft.one_in(2) else x


def _pool(draft: Draft, x: Outlet, shape: Shape) -> Outlet | None:
    if not 3 <= len(shape) <= 4:
        return None
    rank = len(shape) - 2
    return draft.pick([x.max_pool, x.average_pool])([2] * rank, pads=[1] * rank + [0] * rank)


def _layer_norm(draft: Draft, x: Outlet, shape: Shape) -> Outlet | None:
    if not shape:
        return None
    axes = [draft.axis(len(shape))] if draft.one_in(3) else list(range(len(shape)))[-1:]
    centred = x - x.reduce_mean(axes)
    square = centred * centred if draft.one_in(2) else centred**2
    x = centred / (square.reduce_mean(axes) + 0.25).sqrt()
    return x * draft.constant(shape) + draft.constant(shape) if draft.one_in(2) else x


# Subgraphs and functions


def _body(draft: Draft, x: Outlet) -> Outlet:
    """A value of the shape of `x`, from steps that may read all that is around the subgraph."""
    outer, others = list(draft.values), list(draft.others)
    draft.depth += 1
    draft.values.append(x)
    for _ in range(draft.below(3)):
        draft.grow()
    result = draft.values[-1]
    draft.values, draft.others, draft.depth = outer, others, draft.depth - 1
    if result is x or (result.shape == x.shape and None not in (x.shape or ())):
        return result
    return x + (result.reduce_mean(keepdims=False) if result.shape else result)


def _if(draft: Draft, x: Outlet, shape: Shape) -> Outlet | None:
    if draft.depth >= _MAX_DEPTH:
        return None
    graph = draft.graph
    conditions: list[Callable[[], Outlet]] = [
        lambda: graph.constant(draft.one_in(2)),
        lambda: x.size_of() > draft.below(8),
        lambda: (x.reduce_mean(keepdims=False) if shape else x) > draft.array(),
    ]
    result: Outlet = graph.if_(
        draft.pick(conditions)(), lambda: _body(draft, x), lambda: _body(draft, x)
    )
    return result


def _loop(draft: Draft, x: Outlet, shape: Shape) -> Outlet | None:
    if draft.depth >= _MAX_DEPTH:
        return None
    result: Outlet = draft.graph.loop(
        lambda _, going, state: (going, _body(draft, state).tanh()), [x], trips=draft.below(3)
    )
    return result


def _scan(draft: Draft, x: Outlet, shape: Shape) -> Outlet | None:
    if draft.depth >= _MAX_DEPTH or not shape:
        return None
    result: Outlet = draft.graph.scan(lambda row: _body(draft, row), inputs=[x])
    return result


def _call(draft: Draft, x: Outlet, shape: Shape) -> Outlet:
    """Call a new function twice, with its attribute's default and with another value."""
    name = f"step{draft.generator.integers(2**48)}"
    function = Function(name, attrs={"alpha": 0.5}, opset=draft.graph.opset)
    inner = draft.pick(_UNARY)(function.input("x", "float[]"))
    function.output(function.op.LeakyRelu(inner, alpha=function.attr("alpha")).identity(), "y")
    result: Outlet = function(function(x), alpha=0.125)
    return result


STEPS: tuple[Step, ...] = (
    _unary, _binary, _select, _casts, _gelu, _transpose, _reshape, _computed_reshape, _squeeze,
    _flatten, _slice, _gather, _concat, _split, _pad, _expand, _reduce, _softmax, _dense,
    _convolution, _pool, _layer_norm,
)  # fmt: skip
CONTROL_FLOW_STEPS: dict[str, Step] = {"If": _if, "Loop": _loop, "Scan": _scan}
FUNCTION_STEPS: tuple[Step, ...] = (_call,)
