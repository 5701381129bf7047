"""TfIdfVectorizer, which counts n-grams."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.schema import Trait, define
from graphkit.ops.support.axes import rank_of
from graphkit.ops.support.call import Call, Inferred
from graphkit.ops.support.dims import show
from graphkit.ops.support.lookup import ABSENT, Lookup
from graphkit.types import FLOAT32, INT64, STRING, Array, TensorType


def _infer_tf_idf(call: Call) -> Inferred:
    data, columns = call.tensor(0), call.attrs["ngram_indexes"]
    pool = "pool_strings" if data.dtype == STRING else "pool_int64s"
    if not call.attrs.get(pool):
        raise GraphError(f"its input is {data}, so it needs {pool}.")
    if not columns or min(columns) < 0:
        raise GraphError("ngram_indexes must list a column, from 0 on, for each n-gram.")
    if call.positive_attribute("min_gram_length") > call.attrs["max_gram_length"]:
        raise GraphError("min_gram_length cannot be more than max_gram_length.")
    if call.attrs["max_skip_count"] < 0:
        raise GraphError("max_skip_count cannot be negative.")
    if data.shape is not None and len(data.shape) > 2:
        raise GraphError(f"its input has shape {show(data.shape)}, but needs [C] or [N,C].")
    return TensorType(FLOAT32, None if data.shape is None else (*data.shape[:-1], max(columns) + 1))


class _Grams:
    """The pool's n-grams of one length, as a trie with a lookup for each token after the first."""

    def __init__(self, grams: Array, first: int, pool_size: int) -> None:
        self.length = grams.shape[1]
        self._base = pool_size + 1
        self._steps: list[Lookup] = []
        prefixes = np.zeros(len(grams), INT64)
        for tokens in grams.T:
            keys = self._extended(prefixes, tokens)
            self._steps.append(Lookup(keys))
            prefixes = self._steps[-1](keys)
        self._first = first

    def _extended(self, prefixes: Array, tokens: Array) -> Array:
        """One number for a prefix and a token, which is no key's if either is ABSENT."""
        keys: Array = prefixes * self._base + tokens
        return keys

    def find(self, tokens: Array, stride: int) -> tuple[Array, Array]:
        """The row of each occurrence, and its n-gram's number in the pool."""
        starts = max(tokens.shape[1] - (self.length - 1) * stride, 0)
        found = np.zeros((len(tokens), starts), INT64)
        for place, step in enumerate(self._steps):
            found = step(self._extended(found, tokens[:, place * stride :][:, :starts]))
        rows, places = np.nonzero(found != ABSENT)
        return rows, self._first + found[rows, places]


def _by_length(pool: Array, starts: Sequence[int], most: int) -> Iterator[_Grams]:
    taken = 0
    for length, (start, end) in enumerate(itertools.pairwise([*starts, len(pool)]), 1):
        count, rest = divmod(end - start, length)
        if rest or not 0 <= start <= end <= len(pool) or taken + count > most:
            raise ValueError(f"ngram_counts and ngram_indexes do not fit the pool's {length}-grams")
        yield _Grams(pool[start:end].reshape(count, length), taken, len(pool))
        taken += count


@define(
    "TfIdfVectorizer",
    rule=_infer_tf_idf,
    axes=lambda call: "n~->n#" if rank_of(call) == 2 else "~->#",
    traits=Trait.PREPARED,
    choices={"mode": ("TF", "IDF", "TFIDF")},
)
def tf_idf_vectorizer(
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Callable[[Array], Array]:
    """How often each row holds each n-gram of a pool."""
    pool = np.array(pool_strings, STRING) if pool_strings else np.array(pool_int64s, INT64)
    number = Lookup(pool)
    every = _by_length(number(pool), ngram_counts, len(ngram_indexes))
    wanted = [grams for grams in every if min_gram_length <= grams.length <= max_gram_length]
    columns, width = np.array(ngram_indexes, INT64), max(ngram_indexes) + 1
    factors = np.array(weights if weights and mode != "TF" else [1] * len(columns), FLOAT32)
    if len(factors) != len(columns):
        raise ValueError(f"it has {len(weights)} weights for {len(columns)} n-grams")

    def run(x: Array) -> Array:
        tokens = number(np.atleast_2d(x))
        counts = np.zeros((len(tokens), width), FLOAT32)
        for grams in wanted:
            skips = min(max_skip_count, tokens.shape[1]) if grams.length > 1 else 0
            for skip in range(skips + 1):
                rows, found = grams.find(tokens, skip + 1)
                if mode == "IDF":
                    counts[rows, columns[found]] = factors[found]
                else:
                    np.add.at(counts, (rows, columns[found]), factors[found])
        return counts.reshape(*x.shape[:-1], width)

    return run
