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
from graphkit.ir.fluent.numpy_api.table import UnsupportedCallError, call_function
from graphkit.ir.fluent.numpy_api.ufuncs import call_ufunc
from graphkit.types import Array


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

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        # Boxed, an outlet is one element to numpy: its sum or transpose would silently be itself.
        x = self._outlet
        if x._graph is not None and x._graph._tree.is_traced:
            raise UnsupportedCallError(
                f"{x.name!r} has no elements yet, so numpy cannot make an array of it. Use it as "
                "it is, join a list of outlets with np.stack, or index a table with "
                "np.asarray(table, like=x)[x]."
            )
        box = np.empty(1, object)
        box[0] = x
        return box.reshape(())

    def copy(self) -> Outlet:
        """numpy's `copy`."""
        return self._outlet.identity()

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
