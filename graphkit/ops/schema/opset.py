"""Operator domains and their versions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import attrs

from graphkit.errors import GraphError, expect_integer

ONNX_DOMAIN = ""
MICROSOFT_DOMAIN = "com.microsoft"
ML_DOMAIN = "ai.onnx.ml"
DEFAULT_OPSET = 22


def normalize_domain(domain: str) -> str:
    """A domain's one spelling: "ai.onnx" is the empty domain."""
    if not isinstance(domain, str):
        raise GraphError(f"A domain is a string, not {domain!r}.")
    return ONNX_DOMAIN if domain == "ai.onnx" else domain


@attrs.frozen
class Opset:
    """One version of one domain's operators."""

    domain: str = attrs.field(converter=normalize_domain)
    version: int


OpsetLike: TypeAlias = int | Opset | Iterable[Opset] | Mapping[str, int]


def opset_versions(opsets: OpsetLike) -> dict[str, int]:
    """A user's opsets as a checked map from domain to version."""
    if isinstance(opsets, Mapping):
        opsets = [Opset(domain, version) for domain, version in opsets.items()]
    versions: dict[str, int] = {}
    for item in opsets if isinstance(opsets, Iterable) else [opsets]:
        opset = item if isinstance(item, Opset) else Opset(ONNX_DOMAIN, item)
        version = expect_integer(opset.version, "An opset version is a positive integer", least=1)
        if versions.setdefault(opset.domain, version) != version:
            raise GraphError(
                f"{describe_domain(opset.domain)} is given twice, "
                f"at versions {versions[opset.domain]} and {opset.version}."
            )
    return versions


def describe_domain(domain: str) -> str:
    """A domain's name for messages."""
    return f"domain {domain!r}" if domain else "the standard domain"
