"""Makes up inputs on which a model runs and does something worth comparing."""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from graphkit.analysis.feeds.limits import Limits, find_limits, is_mask, words_of
from graphkit.analysis.feeds.shapes import USUAL, Sizing, required_inputs, sized_copy
from graphkit.analysis.sources import ModelLike, as_module
from graphkit.edit.values import dimension_names
from graphkit.errors import FeedError, suggest
from graphkit.ir import Module, Outlet
from graphkit.passes.conversions import whole_model
from graphkit.providers.base import DeviceArray
from graphkit.runtime import Feeds as Feeds
from graphkit.types import (
    BOOL,
    STRING,
    Array,
    DType,
    MapType,
    OptionalType,
    SequenceType,
    Shape,
    SparseTensor,
    SparseTensorType,
    TensorType,
    ValueType,
    is_integer,
    limits_of,
    static_shape,
)

_WORDS = np.array(["amber", "Birch", "cedar tree", "dune", "ember", "fjord"], object)
_CONTAINER_SIZE = 3
_SMALL_INTEGERS = 5
_SCALE_WORDS = {"scale", "scales", "temperature"}
_LENGTH_WORDS = {"len", "length", "lengths", "lens"}

FeedSets: TypeAlias = Feeds | Sequence[Mapping[str, Any]]


def generate_feeds(
    model: ModelLike, seed: int = 0, dims: Mapping[str, int] | None = None
) -> dict[str, Any]:
    """Seeded values for a model's required inputs. `dims` gives sizes to named dimensions.

    Other open dimensions get small sizes that agree across the inputs. Indices fit the tables
    that they index, masks and lengths describe padded sequences, and divisors are not zero.
    """
    module = as_module(model, "generate_feeds")
    names = dimension_names(module.graph.inputs)
    for name, size in (dims or {}).items():
        if name not in names:
            raise FeedError(f"No input has a dimension {name!r}.{suggest(str(name), names)}")
        if not isinstance(size, int | np.integer) or size < 0:
            raise FeedError(f"Dimension {name!r} needs a size, not {size!r}.")
    sizes = {name: int(size) for name, size in (dims or {}).items()}
    return _generate(sized_copy(module, sizes, {}), {}, seed)


def complete_feeds(
    module: Module,
    given: Mapping[str, Any],
    seed: int,
    hints: Mapping[str, Shape] | None = None,
    sizings: Sequence[Sizing] = USUAL,
) -> dict[str, Any]:
    """The given feeds, and generated ones of matching sizes for the inputs that they leave out."""
    if all(value.name in given for value in required_inputs(module)):
        return dict(given)
    shapes = {name: feed.shape for name, feed in given.items() if isinstance(feed, np.ndarray)}
    return _generate(sized_copy(module, {}, {**(hints or {}), **shapes}, sizings), given, seed)


def free_inputs(module: Module, feeds: Mapping[str, Any]) -> dict[str, Limits]:
    """The required inputs that are data rather than settings, with their limits at some feeds."""
    shapes = {name: feed.shape for name, feed in feeds.items() if isinstance(feed, np.ndarray)}
    return {
        value.name: limits
        for value, limits in _limits(sized_copy(module, {}, shapes)).items()
        if limits.is_free
        and not is_mask(value.name)
        and not words_of(value.name) & (_SCALE_WORDS | _LENGTH_WORDS)
    }


def feed_sets(module: Module, feeds: FeedSets) -> list[dict[str, Any]]:
    """One or several sets of feeds, each by name. Several are a list of mappings."""
    inputs = required_inputs(module)
    if isinstance(feeds, list | tuple) and feeds and all(isinstance(f, Mapping) for f in feeds):
        takes_map = bool(inputs) and isinstance(inputs[0].type, MapType)
        if not takes_map or inputs[0].name in feeds[0]:
            return [named_feeds(module, each) for each in feeds]
    return [named_feeds(module, feeds)]


def named_feeds(module: Module, feeds: Feeds) -> dict[str, Any]:
    """Feeds by name, from a mapping, a list in the order of the required inputs, or one array."""
    if isinstance(feeds, Mapping):
        return {getattr(key, "name", key): feed for key, feed in feeds.items()}
    names = [value.name for value in required_inputs(module)]
    if isinstance(feeds, np.ndarray | DeviceArray) and len(names) == 1:
        feeds = [feeds]
    if not isinstance(feeds, list | tuple) or len(feeds) != len(names):
        raise FeedError(f"Feeds map input names to values, or list a value for each of {names}.")
    return dict(zip(names, feeds, strict=True))


def _limits(sized: Module) -> dict[Outlet, Limits]:
    with whole_model.typed_functions(sized):
        return {value: find_limits(value) for value in required_inputs(sized)}


def _generate(sized: Module, given: Mapping[str, Any], seed: int) -> dict[str, Any]:
    inputs = required_inputs(sized)
    shapes = [shape for value in inputs if len(shape := static_shape(value.type) or ()) > 1]
    longest = min((shape[-1] for shape in shapes), default=1)
    limits, feeds = _limits(sized), dict(given)
    for value in inputs:
        if value.name not in given:
            # One stream an input, so that adding or reordering inputs changes no other's values.
            random = np.random.default_rng([seed, zlib.crc32(value.name.encode())])
            feeds[value.name] = _Maker(random, value.name, limits[value], longest).value(value.type)
    return feeds


@attrs.frozen
class _Maker:
    """Makes the value of one input."""

    random: np.random.Generator
    name: str
    limits: Limits
    longest: int
    """The length of the model's sequences, as its other inputs have it."""

    def value(self, type_: ValueType | None) -> Any:
        """A value of any type whose shape is fixed."""
        if isinstance(type_, OptionalType):
            return self.value(type_.element)
        if isinstance(type_, SequenceType):
            return [self.value(type_.element) for _ in range(_CONTAINER_SIZE)]
        if isinstance(type_, MapType):
            keys = _WORDS[:_CONTAINER_SIZE] if type_.key == STRING else range(_CONTAINER_SIZE)
            return {key: self._entry(type_.element) for key in keys}
        if not isinstance(type_, TensorType | SparseTensorType):
            raise FeedError(f"Cannot make up a value of type {type_}; feed it by hand.")
        shape = tuple(dim for dim in type_.shape or () if isinstance(dim, int))
        dense = np.asarray(self._tensor(type_.dtype, shape)).astype(type_.dtype)
        if isinstance(type_, TensorType):
            return dense
        indices = np.arange(0, dense.size, 2)
        return SparseTensor(dense.ravel()[indices], indices, shape)

    def _entry(self, type_: ValueType) -> Any:
        if isinstance(type_, TensorType):
            return self.value(TensorType(type_.dtype, ())).item()
        return self.value(type_)

    def _tensor(self, dtype: DType, shape: tuple[int, ...]) -> Any:
        limits = self.limits
        if dtype == STRING:
            return self.random.choice(_WORDS, shape)
        if limits.exactly is not None and dtype != BOOL:
            return np.resize(limits.exactly, shape)
        if is_mask(self.name) and limits.below != 1:
            return _padding_mask(shape)
        if dtype == BOOL:
            return self.random.random(shape) < 0.5
        if is_integer(dtype) or limits.below is not None:
            return self._integers(dtype, shape)
        if limits.fraction:
            return self.random.uniform(0.1, 0.9, shape)
        if limits.positive or words_of(self.name) & _SCALE_WORDS:
            return self.random.uniform(0.5, 1.5, shape)
        numbers = self.random.standard_normal(shape)
        return numbers + 1j * self.random.standard_normal(shape) if dtype.kind == "c" else numbers

    def _integers(self, dtype: DType, shape: tuple[int, ...]) -> Any:
        limits = self.limits
        is_length = words_of(self.name) & _LENGTH_WORDS and len(shape) <= 1
        if limits.length is not None or (is_length and limits.below is None):
            lengths = np.full(math.prod(shape), limits.length or self.longest)
            lengths[1::2] = _unpadded(limits.length or self.longest)
            return lengths.reshape(shape)
        if words_of(self.name) & {"position", "positions"} and shape:
            return np.broadcast_to(np.arange(shape[-1]) % (limits.below or shape[-1] or 1), shape)
        info = limits_of(dtype if is_integer(dtype) else np.dtype(np.int16))
        if limits.below is not None:
            low, high = 0, min(limits.below, int(info.max) + 1)
        elif dtype.itemsize == 1:
            low, high = int(info.min), int(info.max) + 1
        else:
            low, high = 0, _SMALL_INTEGERS
        return self.random.integers(min(1, high - 1) if limits.positive else low, high, shape)


def _padding_mask(shape: tuple[int, ...]) -> Array:
    """Ones, but for the end of every second row."""
    mask = np.ones(shape)
    if len(shape) > 1:
        mask[1::2, ..., _unpadded(shape[-1]) :] = 0
    return mask


def _unpadded(length: int) -> int:
    return max(length * 3 // 4, 1)
