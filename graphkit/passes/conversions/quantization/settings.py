"""How to quantise, checked before any work starts."""

from __future__ import annotations

import numbers
from typing import Literal, TypeAlias, get_args

import attrs

from graphkit.errors import GraphError, suggest

Mode: TypeAlias = Literal["dynamic", "static", "int4"]
Method: TypeAlias = Literal["search", "minmax", "percentile"]

BLOCK_SIZES = (16, 32, 64, 128, 256)
"""Those for which ONNX Runtime has kernels."""
_USUAL_PERCENTILE = 99.99


@attrs.frozen
class Settings:
    """The arguments of `Model.quantize` that decide the numbers."""

    mode: Mode
    method: Method = "search"
    percentile: float | None = None
    per_channel: bool = True
    full_range: bool = False
    block_size: int = 32

    def __attrs_post_init__(self) -> None:
        _check_choice("mode", self.mode, get_args(Mode))
        _check_choice("method", self.method, get_args(Method))
        if not isinstance(self.block_size, numbers.Integral) or self.block_size not in BLOCK_SIZES:
            raise GraphError(f"block_size is one of {BLOCK_SIZES}, not {self.block_size!r}.")
        if self.method == "percentile" and self.mode != "static":
            raise GraphError('method="percentile" is for activations, so it needs mode "static".')
        if self.percentile is None:
            return
        if self.method != "percentile":
            raise GraphError('percentile= goes with method="percentile".')
        if not isinstance(self.percentile, numbers.Real) or not 50 < self.percentile <= 100:
            raise GraphError(f"percentile is over 50 and at most 100, not {self.percentile!r}.")

    @property
    def clipped_share(self) -> float:
        """The share of an activation's elements that may lie beyond each end of its range."""
        return 1 - (self.percentile or _USUAL_PERCENTILE) / 100


def _check_choice(name: str, given: object, choices: tuple[str, ...]) -> None:
    if not isinstance(given, str) or given not in choices:
        listed = ", ".join(map(repr, choices))
        raise GraphError(f"{name} is one of {listed}, not {given!r}.{suggest(str(given), choices)}")
