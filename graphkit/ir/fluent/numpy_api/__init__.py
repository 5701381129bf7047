"""numpy's own functions on outlets, with numpy's rules for dtypes, axes and broadcasting."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from graphkit.ir.core.forward import Outlet
from graphkit.ir.fluent.base import Operand, OutletMixin
from graphkit.ir.fluent.numpy_api import (  # noqa: F401  (they fill the table)
    choosing,
    creation,
    joining,
    picking,
    products,
    reductions,
    shapes,
)
from graphkit.ir.fluent.numpy_api.table import call_function
from graphkit.ir.fluent.numpy_api.ufuncs import call_ufunc


class NumpyProtocols(OutletMixin):
    """Lets numpy hand a call with an outlet over, and adds the methods that only arrays had."""

    __slots__ = ()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return call_ufunc(self._outlet, ufunc, method, inputs, options)

    def __array_function__(
        self,
        function: Callable[..., Any],
        types: Collection[type],
        arguments: Sequence[Any],
        options: Mapping[str, Any],
    ) -> Any:
        return call_function(self._outlet, function, arguments, options)

    def ravel(self) -> Outlet:
        """numpy's `ravel`."""
        return self._outlet.flatten()

    def repeat(self, repeats: Operand, axis: int | None = None) -> Outlet:
        """numpy's `repeat`."""
        return self._numpy(np.repeat, repeats, axis)

    def take(self, indices: Operand, axis: int | None = None) -> Outlet:
        """numpy's `take`."""
        return self._numpy(np.take, indices, axis)

    def argsort(self, axis: int | None = -1) -> Outlet:
        """numpy's `argsort`, which here is always stable."""
        return self._numpy(np.argsort, axis)

    def dot(self, other: Operand) -> Outlet:
        """numpy's `dot`."""
        return self._numpy(np.dot, other)

    def _numpy(self, function: Callable[..., Any], *arguments: Any) -> Outlet:
        result: Outlet = call_function(self._outlet, function, (self, *arguments), {})
        return result
