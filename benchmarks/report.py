"""Measurements as a Markdown table and a chart."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

CHARTED = (
    "minilm", "resnet50", "piper", "shufflenet", "mobilenet", "mobilevit", "minilm-int8",
    "mobilenet-qdq",
)  # fmt: skip


@dataclass(frozen=True)
class Row:
    """One figure of ours beside a peer's from the same run. Lower is better."""

    work: str
    ours: float
    peer: str
    theirs: float
    unit: str = "ms"
    target: float | None = None
    """The ratio that we mean to stay within."""

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs


def run_job(module: str, name: str) -> list[Row]:
    """The rows of one of a benchmark module's `JOBS`."""
    return list(importlib.import_module(f"benchmarks.{module}").JOBS[name]())


def table(rows: Sequence[Row]) -> str:
    """The rows in Markdown."""
    lines = ["| work | graphkit | peer | peer's figure | ratio | target |", "| --- " * 6 + "|"]
    for row in rows:
        missed = " (missed)" if row.target and row.ratio > row.target else ""
        target = f"{row.target:.3g}{missed}" if row.target else ""
        ours, theirs = (_figure(value, row.unit) for value in (row.ours, row.theirs))
        lines.append(
            f"| {row.work} | {ours} | {row.peer} | {theirs} | {row.ratio:.2f} | {target} |"
        )
    return "\n".join(lines)


def _figure(value: float, unit: str) -> str:
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def chart(rows: Sequence[Row], path: Path) -> None:
    """Bars of each runtime's time, as a multiple of ONNX Runtime's."""
    from matplotlib.figure import Figure

    base = {row.work: row for row in rows if row.peer == "ONNX Runtime"}
    other = {row.work: row for row in rows if row.peer == "OpenVINO"}
    works = [work for work in base if work in other and work in CHARTED]
    series = {
        "graphkit": ("#1565c0", [base[work].ratio for work in works]),
        "ONNX Runtime": ("#9e9e9e", [1.0] * len(works)),
        "OpenVINO": ("#ef9a3c", [other[work].theirs / base[work].theirs for work in works]),
    }
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    axes = figure.subplots()
    for offset, (name, (colour, heights)) in enumerate(series.items(), -1):
        places = [index + 0.28 * offset for index in range(len(works))]
        axes.bar_label(
            axes.bar(places, heights, 0.28, label=name, color=colour), fmt="%.2f", size=7
        )
    axes.set_xticks(range(len(works)), works, size=8)
    axes.set_ylabel("time / ONNX Runtime's (lower is better)", size=9)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, ncols=3, loc="outside upper center")
    figure.savefig(path, dpi=110)
