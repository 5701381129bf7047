"""What every command shares: results on stdout, as text or JSON, and progress on stderr."""

from __future__ import annotations

import contextlib
import enum
import functools
import json
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import click

from graphkit.analysis.plain_text import printable
from graphkit.analysis.progress import Advance, on_terminal, unseen


class Exit(enum.IntEnum):
    """The exit codes."""

    OK = 0
    NO = 1
    USAGE = 2
    BAD_INPUT = 3
    RUN = 4
    DEVICE = 5
    BUG = 70
    INTERRUPTED = 130
    BROKEN_PIPE = 141


@attrs.frozen
class Report:
    """A command's result, for people and for programs."""

    lines: Sequence[str]
    data: dict[str, Any]
    ok: bool = True
    then: Callable[[], None] | None = None
    """What the command goes on to do once this is printed."""


def command(function: Callable[..., Report]) -> click.Command:
    """Make a command, with --json and --quiet, of a function that returns a report."""

    @functools.wraps(function)
    def invoke(as_json: bool, quiet: bool, **options: Any) -> Exit:
        report = function(**options)
        if as_json:
            click.echo(json.dumps(report.data, indent=2, allow_nan=False))
        else:
            click.echo("\n".join(map(printable, report.lines)))
        if report.then is not None:
            report.then()
        return Exit.OK if report.ok else Exit.NO

    made = click.command()(invoke)
    made.params += [
        click.Option(["--json", "as_json"], is_flag=True, help="Print the result as JSON."),
        click.Option(["-q", "--quiet"], is_flag=True, help="Show no progress."),
    ]
    return made


def finite(number: float) -> float | None:
    """A number for JSON, which has neither infinity nor NaN."""
    return float(number) if math.isfinite(number) else None


def say(message: str) -> None:
    """Write one line to stderr."""
    line = " ".join(part.strip() for part in message.split("\n"))
    with contextlib.suppress(OSError):
        click.echo(f"graphkit: {printable(line)}", sys.stderr)


def working(task: str) -> contextlib.AbstractContextManager[Advance]:
    """Show progress if the block takes long. It may call what it gets with (done, total)."""
    if click.get_current_context().params["quiet"]:
        return unseen(task)
    return on_terminal(task, otherwise=lambda: say(f"{task}..."))
