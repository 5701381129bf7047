"""Counting up to a size that is known only at run time, in every opset."""

from __future__ import annotations

import numpy as np

from graphkit.ir.core.forward import Outlet
from graphkit.ir.fluent.emit import emit, has_operator
from graphkit.types import INT64


def positions(count: Outlet) -> Outlet:
    """0, 1, ... up to an int64 scalar, which is not negative."""
    if has_operator(count, "Range"):
        return emit("Range", np.zeros((), INT64), count, np.ones((), INT64))
    if has_operator(count, "NonZero"):
        ones = emit("ConstantOfShape", count.unsqueeze(0), value=np.ones(1, np.float32))
        return emit("NonZero", ones).squeeze(0)
    # The first Loop insists on some state, so the count is passed along unchanged.
    results: tuple[Outlet, Outlet] = count.graph.loop(
        lambda index, going, state: (going, state, index), state=[count], trips=count
    )
    return results[1]
