"""The table of numpy kernels, keyed by operator and the opset version that they start at.

A kernel takes the node's inputs by position (None for an omitted one) and its attributes by
keyword, with the schema's defaults filled in. One that has a keyword `num_outputs` is also told
how many outputs the node has. It returns one value, or a tuple for several. Tensors are arrays,
sequences lists, and an empty optional is None. It never changes an input, though it may return
a view of one, and it reports bad values with ValueError or IndexError.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np

from graphkit.ops.schema.standard import add_fields

Kernel: TypeAlias = Callable[..., Any]
_Function = TypeVar("_Function", bound=Kernel)

_KERNELS: dict[str, dict[int, Kernel]] = {}


def kernel(op_type: str, since: int = 1) -> Callable[[_Function], _Function]:
    """Register a standard operator's kernel, valid from opset `since` until the next one's."""

    def register(function: _Function) -> _Function:
        _KERNELS.setdefault(op_type, {})[since] = function
        add_fields(op_type, since, kernel=function)
        return function

    return register


@functools.cache
def find_kernel(op_type: str, version: int) -> Kernel | None:
    """The kernel for a standard operator at an opset version, if there is one."""
    versions = _KERNELS.get(op_type, {})
    since = max((since for since in versions if since <= version), default=None)
    return None if since is None else versions[since]


def bind_kernel(
    function: Kernel, attrs: Mapping[str, Any], num_outputs: int
) -> Callable[..., list[Any]]:
    """A kernel with its attributes fixed, from inputs to a list of outputs."""
    keywords = {**attrs, "num_outputs": num_outputs} if _counts_outputs(function) else dict(attrs)

    def run(*inputs: Any) -> list[Any]:
        results = function(*inputs, **keywords)
        if type(results) is not tuple:
            if type(results) is np.ndarray:
                return [results]
            results = (results,)
        # numpy decays results of rank 0 to scalars.
        return [np.asarray(x) if isinstance(x, np.generic) else x for x in results[:num_outputs]]

    return run


def _counts_outputs(function: Kernel) -> bool:
    code = getattr(function, "__code__", None)
    if code is None:
        return False
    return "num_outputs" in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
