"""Finds values among fixed keys."""

from __future__ import annotations

import itertools

import numpy as np

from graphkit.types import INT64, STRING, Array

ABSENT = -1


class Lookup:
    """Gives each value's position among some keys, or ABSENT, which indexes an appended default.

    NaN finds NaN, and a repeated key is found in its last place.
    """

    def __init__(self, keys: Array) -> None:
        self._strings: dict[str, int] | None = None
        if keys.dtype == STRING or not keys.size:
            self._strings = dict(zip(keys.tolist(), itertools.count()))
        else:
            self._order = np.argsort(keys, kind="stable")
            self._sorted = keys[self._order]

    def __call__(self, values: Array) -> Array:
        if self._strings is not None:
            found = map(self._strings.get, values.ravel().tolist(), itertools.repeat(ABSENT))
            return np.fromiter(found, INT64, values.size).reshape(values.shape)
        places = np.searchsorted(self._sorted, values, side="right") - 1
        nearest = self._sorted[places]
        is_found = nearest == values
        if values.dtype.kind == "f":
            is_found |= np.isnan(nearest) & np.isnan(values)
        return np.where(is_found, self._order[places], ABSENT)
