"""Folds a Pad of zeros into the convolution that follows it."""

from __future__ import annotations

from graphkit.ir import Node
from graphkit.ops import array_argument
from graphkit.passes.optimizations.rewriter import Rewriter, rewrites


@rewrites("Conv")
def _absorb_pad(rewriter: Rewriter, node: Node) -> bool:
    pad = rewriter.source(node, node.inputs[0], "Pad")
    if pad is None or node.attrs.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
        return False
    fill = array_argument(pad, "value", 0, rewriter.array)
    if fill is None or fill.any() or pad.attrs.get("mode", "constant") != "constant":
        return False
    amounts = _amounts(rewriter, pad)
    if not amounts or min(amounts) < 0:
        return False
    before, after = amounts[: len(amounts) // 2], amounts[len(amounts) // 2 :]
    added = before[2:] + after[2:]
    own = node.attrs.get("pads", [0] * len(added))
    is_ambiguous = node.attrs.get("auto_pad") == "VALID" and any(own)
    if any(before[:2] + after[:2]) or len(own) != len(added) or is_ambiguous:
        return False
    pads = [first + second for first, second in zip(own, added, strict=True)]
    attributes = {**node.attrs, "pads": pads}
    attributes.pop("auto_pad", None)
    return rewriter.become(node, "Conv", [pad.inputs[0], *node.inputs[1:]], attributes)


def _amounts(rewriter: Rewriter, pad: Node) -> list[int] | None:
    """The padding before each axis, and then after each."""
    pads, axes = rewriter.integers(pad, "pads"), rewriter.integers(pad, "axes")
    if pad.input(3) is None:
        return pads
    shape = rewriter.shape(pad.inputs[0])
    if pads is None or axes is None or shape is None:
        return None
    before, after = [0] * len(shape), [0] * len(shape)
    for index, axis in enumerate(axes):
        before[axis], after[axis] = pads[index], pads[len(axes) + index]
    return before + after
