"""The operators that look categories up in a table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.ml.estimators import Attributes, Transformer, check_length
from graphkit.ops.schema import Trait, define
from graphkit.ops.schema.attributes import plain_attribute
from graphkit.ops.schema.opset import ML_DOMAIN
from graphkit.ops.support.call import Call, Inferred
from graphkit.ops.support.lookup import ABSENT, Lookup
from graphkit.types import FLOAT32, INT64, STRING, Array, TensorType

_LIST_DTYPES = {"strings": STRING, "int64s": INT64, "floats": FLOAT32}
_DEFAULTS = {"O": "default_string", "i": "default_int64", "f": "default_float"}
"""The attribute that gives the default, by the values' kind of dtype."""
_TABLE = Trait.PREPARED | Trait.ELEMENTWISE


def _translator(keys: Array, values: Array, attributes: Attributes) -> Transformer:
    default = attributes.get("default_tensor", attributes[_DEFAULTS[values.dtype.kind]])
    find, table = Lookup(keys), np.append(values, np.array(default, values.dtype))
    return lambda x: table.take(find(x).ravel()).reshape(x.shape)


def _both_ways(strings: Sequence[str], numbers: Sequence[int], defaults: Attributes) -> Transformer:
    texts, codes = np.array(strings, STRING), np.array(numbers, INT64)
    encode, decode = _translator(texts, codes, defaults), _translator(codes, texts, defaults)
    return lambda x: encode(x) if x.dtype == STRING else decode(x)


def _infer_both_ways(call: Call) -> Inferred:
    check_length(call.attrs, "cats_int64s", len(call.attrs.get("cats_strings", ())))
    data = call.tensor(0)
    return TensorType(INT64 if data.dtype == STRING else STRING, data.shape)


@define("CategoryMapper", domain=ML_DOMAIN, rule=_infer_both_ways, traits=_TABLE)
def category_mapper(
    *, cats_strings: Sequence[str] = (), cats_int64s: Sequence[int] = (), **defaults: Any
) -> Transformer:
    """Strings as their numbers, or numbers as their strings."""
    return _both_ways(cats_strings, cats_int64s, defaults)


@define("LabelEncoder", domain=ML_DOMAIN, rule=_infer_both_ways, traits=_TABLE)
def class_encoder(*, classes_strings: Sequence[str] = (), **defaults: Any) -> Transformer:
    """Strings as their positions in a list, or positions as their strings."""
    return _both_ways(classes_strings, range(len(classes_strings)), defaults)


def _column(attributes: Attributes, prefix: str) -> Array:
    """The keys, values or categories, from whichever attribute holds them."""
    named = {name: value for name, value in attributes.items() if name.startswith(f"{prefix}_")}
    given = [name for name, value in named.items() if not isinstance(value, tuple) or value]
    given = given or list(named)
    if len(given) != 1:
        raise GraphError(f"it needs exactly one of the {prefix}_* attributes, not {len(given)}.")
    dtype = _LIST_DTYPES.get(given[0].removeprefix(f"{prefix}_"))
    return np.array(plain_attribute(attributes[given[0]]), dtype).ravel()


def _infer_label_encoder(call: Call) -> Inferred:
    data, keys, values = call.tensor(0), _column(call.attrs, "keys"), _column(call.attrs, "values")
    if keys.dtype != data.dtype:
        raise GraphError(f"its input is {data}, but its keys are {TensorType(keys.dtype)}.")
    if len(keys) != len(values):
        raise GraphError(f"it has {len(keys)} keys, but {len(values)} values.")
    default = plain_attribute(call.attrs.get("default_tensor"))
    if default is not None and (default.size, default.dtype) != (1, values.dtype):
        raise GraphError("default_tensor must hold one element, of the values' type.")
    return TensorType(values.dtype, data.shape)


@define("LabelEncoder", domain=ML_DOMAIN, since=2, rule=_infer_label_encoder)
def label_encoder(**attributes: Any) -> Transformer:
    """Each key's value, or the default."""
    return _translator(_column(attributes, "keys"), _column(attributes, "values"), attributes)


def _infer_one_hot(call: Call) -> Inferred:
    data, categories = call.tensor(0), _column(call.attrs, "cats")
    if (data.dtype == STRING) != (categories.dtype == STRING):
        needed = "cats_strings" if data.dtype == STRING else "cats_int64s"
        raise GraphError(f"its input is {data}, so it needs {needed}.")
    return TensorType(FLOAT32, None if data.shape is None else (*data.shape, len(categories)))


@define("OneHotEncoder", domain=ML_DOMAIN, rule=_infer_one_hot, axes="*->*#", traits=Trait.PREPARED)
def one_hot_encoder(*, zeros: int, **attributes: Any) -> Transformer:
    """A one at each value's category, along a new last axis. Reals lose their fractions."""
    categories = _column(attributes, "cats")
    find = Lookup(categories)

    def run(x: Array) -> Array:
        found = find(np.trunc(x) if x.dtype.kind == "f" else x)
        if not zeros and (is_unknown := found == ABSENT).any():
            raise ValueError(f"{x[is_unknown].tolist()[0]!r} is not a category, and zeros is 0")
        return np.asarray(found[..., None] == np.arange(len(categories)), FLOAT32)

    return run
