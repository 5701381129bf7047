"""The names that stored `to_python` source imports."""

from graphkit.ops import AttrKind, AttrList, AttrRef

__all__ = ["AttrKind", "AttrList", "AttrRef"]
