"""The doc string and metadata that models, graphs, nodes and values all carry."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any, Generic, TypeVar

from graphkit.errors import GraphError, expect, expect_integer
from graphkit.ir.core.forward import Graph
from graphkit.ir.core.tree import Tree

_T = TypeVar("_T")
NO_METADATA: Mapping[str, str] = {}


class Recorded(Generic[_T]):
    """A public attribute, kept in the field `_name`, that a rollback restores."""

    def __init__(self, kind: type[_T]) -> None:
        self._kind = kind

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Annotated | None, owner: type) -> _T:
        value: _T = getattr(instance, "_" + self._name, self)  # type: ignore[arg-type]
        return value

    def __set__(self, instance: Annotated, value: _T) -> None:
        expect(value, self._kind, f"{self._name} must be of type {self._kind.__name__}")
        if isinstance(value, int):
            expect_integer(value, f"{self._name} is a 64-bit integer")
        instance._assign("_" + self._name, value)


class Annotated:
    """Something with a doc string and metadata.

    `_extras` is an immutable record, owned by the file format, of whatever a file held that the
    IR does not model. Copies share it.
    """

    __slots__ = ("_doc", "_extras", "_metadata")
    _doc: str
    _metadata: Mapping[str, str]
    _extras: Any

    doc = Recorded(str)

    def __init__(self) -> None:
        self._doc, self._metadata, self._extras = "", NO_METADATA, None

    @property
    def metadata(self) -> MutableMapping[str, str]:
        """Free-form strings that are saved with the model."""
        return _Metadata(self)

    @metadata.setter
    def metadata(self, entries: Mapping[str, str]) -> None:
        expect(entries, Mapping, "Metadata maps strings to strings")
        for key, value in entries.items():
            if not isinstance(key, str) or not isinstance(value, str):
                raise GraphError(f"Metadata maps strings to strings, not {key!r} to {value!r}.")
        self._assign("_metadata", dict(entries))

    def _find_tree(self) -> Tree | None:
        graph: Graph | None = getattr(self, "_graph", None)
        return None if graph is None else graph._tree

    def _assign(self, field: str, value: object) -> None:
        tree = self._find_tree()
        if tree is None:
            setattr(self, field, value)
        else:
            tree.set(self, field, value)

    def _annotate_like(self, other: Annotated) -> None:
        self._doc, self._metadata, self._extras = other._doc, other._metadata, other._extras


def as_dict(subject: str, others: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """What the arguments of a mapping's `update` stand for."""
    try:
        return dict(*others, **keywords)
    except (TypeError, ValueError) as error:
        raise GraphError(f"{subject} can be updated from a mapping or pairs: {error}.") from None


class _Metadata(MutableMapping[str, str]):
    def __init__(self, owner: Annotated) -> None:
        self._owner = owner

    def __getitem__(self, key: str) -> str:
        return self._owner._metadata[key]

    def __setitem__(self, key: str, value: str) -> None:
        expect(key, str, "A metadata key is a string")
        self.update({key: value})

    def update(self, *others: Any, **entries: str) -> None:
        """Set several entries, or none if one is wrong."""
        self._owner.metadata = {**self._owner._metadata, **as_dict("Metadata", others, entries)}

    def clear(self) -> None:
        self._owner.metadata = {}

    def __delitem__(self, key: str) -> None:
        entries = dict(self._owner._metadata)
        del entries[key]
        self._owner.metadata = entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._owner._metadata)

    def __len__(self) -> int:
        return len(self._owner._metadata)

    def __repr__(self) -> str:
        return repr(dict(self))
