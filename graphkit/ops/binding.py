"""Calls an operator's numpy kernel.

A kernel takes the node's inputs by position (None for an omitted one) and its attributes by
keyword, with the schema's defaults filled in. So a parameter named after an attribute that became
an input receives either form. A built-in kernel is also told the node's `num_outputs` and the
`result_dtype` of the first, if it has those keywords. It returns one value, or a tuple for several.
Tensors are arrays, sequences lists, and an empty optional is None. It never changes an input,
though it may return a view of one, and it reports bad values with ValueError or IndexError.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

import numpy as np

from graphkit.ops.schema.attributes import plain_attribute
from graphkit.ops.schema.op_schema import OpSchema, has_trait
from graphkit.ops.schema.signature import check_choices
from graphkit.ops.schema.traits import Trait
from graphkit.types import DType

Kernel: TypeAlias = Callable[..., Any]


def bind_kernel(
    schema: OpSchema,
    attributes: Mapping[str, Any],
    num_outputs: int,
    result_dtype: DType | None = None,
) -> Callable[..., list[Any]]:
    """An operator's kernel with a node's stored attributes fixed, from inputs to outputs."""
    kernel = schema.kernel
    assert kernel is not None
    if has_trait(schema, Trait.PREPARED):
        kernel, keywords = prepare_kernel(schema, attributes), {}
    elif schema.is_built_in:
        keywords = keywords_for(kernel, schema, attributes, num_outputs, result_dtype)
    else:
        keywords = dict.fromkeys(schema.attributes) | schema.with_defaults(attributes)
        kernel = _guarded(kernel, returns_several=schema.max_outputs > 1)

    def run(*inputs: Any) -> list[Any]:
        results = kernel(*inputs, **keywords)
        if type(results) is not tuple:
            if type(results) is np.ndarray:
                return [results]
            results = (results,)
        # numpy decays results of rank 0 to scalars.
        return [np.asarray(x) if isinstance(x, np.generic) else x for x in results[:num_outputs]]

    return run


def prepare_kernel(schema: OpSchema, attributes: Mapping[str, Any]) -> Kernel:
    """What the kernel of a PREPARED operator makes of a node's stored attributes."""
    assert schema.kernel is not None
    prepared: Kernel = schema.kernel(**keywords_for(schema.kernel, schema, attributes, 0))
    return prepared


class SameAttributes:
    """A key for what is prepared from a node. It never reads the lists, which may be very long."""

    def __init__(self, schema: OpSchema | None, attributes: Mapping[str, Any]) -> None:
        self._kept = list(attributes.values())  # An id is unique only while its object lives.
        self._key = (schema, *attributes, *map(id, self._kept))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SameAttributes) and self._key == other._key


def keywords_for(
    function: Callable[..., Any],
    schema: OpSchema,
    attributes: Mapping[str, Any],
    num_outputs: int,
    result_dtype: DType | None = None,
    omitted_outputs: Collection[int] = (),
) -> dict[str, Any]:
    """What a built-in operator's kernel or body is given besides the inputs."""
    keywords = {
        name: plain_attribute(value)
        for name, value in (*schema.defaults.items(), *attributes.items())
        # consumed_inputs was a hint about memory in the first opsets.
        if name in schema.attributes and name != "consumed_inputs"
    }
    check_choices(schema, attributes)
    code = getattr(function, "__code__", None)
    wanted = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()
    if "num_outputs" in wanted:
        keywords["num_outputs"] = num_outputs
    if "result_dtype" in wanted:
        keywords["result_dtype"] = result_dtype
    if "omitted_outputs" in wanted:
        keywords["omitted_outputs"] = omitted_outputs
    return keywords


def _guarded(kernel: Kernel, returns_several: bool) -> Kernel:
    """A user's kernel, which may list its results, and must not change what others still need."""

    def run(*inputs: Any, **attributes: Any) -> tuple[Any, ...]:
        results = kernel(*map(_read_only, inputs), **attributes)
        if isinstance(results, tuple) or (returns_several and isinstance(results, list)):
            return tuple(results)
        return (results,)

    return run


def _read_only(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value
