"""Describes a run: its outputs, where its nodes ran, and which were slowest."""

from __future__ import annotations

import json
import tempfile
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import graphkit as gk
from graphkit.analysis.plain_text import counted, table
from graphkit.cli.console import Report, finite
from graphkit.errors import first_few
from graphkit.types import STRING

_MAX_SHOWN_ELEMENTS = 8
_MAX_SHOWN_OPERATORS = 4


def describe_outputs(values: Mapping[str, Any]) -> Report:
    """Each value's type, with its contents if it is small and its range if not."""
    rows, data = [], {}
    for name, value in values.items():
        text, figures = _contents(value)
        rows.append([name, type_text(value), text])
        data[name] = {"type": type_text(value), **figures}
    return Report(table(rows).splitlines(), {"outputs": data})


def type_text(value: Any) -> str:
    """The type of a feed or result."""
    if isinstance(value, np.ndarray):
        return str(gk.TensorType(value.dtype, value.shape))
    if isinstance(value, gk.SparseTensor):
        return str(value.type)
    return "optional" if value is None else "map" if isinstance(value, dict) else "sequence"


def describe_placement(model: gk.Model, session: gk.Session, in_detail: bool) -> Report:
    """How many nodes each provider ran, and in detail of which operators."""
    placement = session.placement
    operators: dict[str, Counter[str]] = defaultdict(Counter)
    for node in model.graph.all_nodes():
        if node.label in placement:
            operators[placement[node.label]][node.op_type] += 1
    totals = {provider: counts.total() for provider, counts in sorted(operators.items())}
    device = session.device.name if session.device and "opencl" in totals else None
    shares = [
        f"{counted(count, 'node')} on {provider}" + (f" ({device})" if provider == "opencl" else "")
        for provider, count in totals.items()
        if provider != "plan"
    ]
    if "plan" in totals:
        shares.append(f"{totals['plan']:,} computed while planning")
    lines = [f"Placement: {', '.join(shares) or 'no node ran'}."]
    data: dict[str, Any] = {"providers": totals, "device": device}
    if in_detail:
        rows = [
            [provider, operator, f"{count:,}"]
            for provider in totals
            for operator, count in operators[provider].most_common()
        ]
        lines += ["", *table([["Provider", "Operator", "Nodes"], *rows], right=[2]).splitlines()]
        data["placement"] = placement
    return Report(lines, data)


def describe_slowest(
    session: gk.Session,
    feeds: Mapping[str, Any],
    wanted: list[str] | None,
    count: int,
) -> Report:
    """Run once more under the profiler, and list the kernels that took longest."""
    with tempfile.TemporaryDirectory() as folder:
        session.start_profiling(Path(folder, "trace"))
        session.run(feeds, wanted)
        events = json.loads(Path(session.end_profiling()).read_bytes())
    kernels: dict[str, dict[str, Any]] = {}
    for event in events:
        if event["cat"] == "kernel":
            arguments = event["args"]
            fused = arguments.get("op_types") or [arguments.get("op_type", "-")]
            details = {"operators": fused, "provider": arguments["provider"]}
            kernel = kernels.setdefault(event["name"], {"node": event["name"], **details, "ms": 0})
            kernel["ms"] += event["dur"] / 1000
    total = sum(kernel["ms"] for kernel in kernels.values()) or 1
    slowest = sorted(kernels.values(), key=lambda kernel: -kernel["ms"])[:count]
    rows = [
        [
            f"{k['ms']:.3f}",
            f"{k['ms'] / total:.1%}",
            k["provider"],
            _brief(k["operators"]),
            k["node"],
        ]
        for k in slowest
    ]
    lines = table([["ms", "Share", "Provider", "Operators", "Node"], *rows], right=[0, 1])
    return Report(["", *lines.splitlines()], {"slowest": slowest})


def _brief(operators: list[str]) -> str:
    """The operators of one kernel, which may have fused a dozen."""
    return first_few(operators, _MAX_SHOWN_OPERATORS, "+")


def _contents(value: Any) -> tuple[str, dict[str, Any]]:
    if not isinstance(value, np.ndarray):
        length = value.values.size if isinstance(value, gk.SparseTensor) else len(value or ())
        return counted(length, "item"), {"length": length}
    is_real = value.dtype != STRING and value.dtype.kind != "c"
    if value.size <= _MAX_SHOWN_ELEMENTS or not is_real:
        items = value.ravel()[:_MAX_SHOWN_ELEMENTS].tolist()
        texts = [f"{item:.6g}" if isinstance(item, float) else repr(item) for item in items]
        if value.size > len(items):
            return f"{', '.join(texts)}, ...", {}
        return ", ".join(texts), {"values": [_plain(item) for item in items]}
    numbers = value.astype(np.float64)
    with np.errstate(all="ignore"):
        figures = {"min": numbers.min(), "mean": numbers.mean(), "max": numbers.max()}
    text = ", ".join(f"{name} {figure:.6g}" for name, figure in figures.items())
    return text, {name: finite(figure) for name, figure in figures.items()}


def _plain(item: object) -> object:
    if isinstance(item, float):
        return finite(item)
    return item if isinstance(item, int | str) else str(item)
