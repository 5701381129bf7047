"""What every command shares: results on stdout, as text or JSON, and progress on stderr."""

from __future__ import annotations

import contextlib
import enum
import functools
import json
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs
import click

from graphkit.analysis.plain_text import printable

_PATIENCE_SECONDS = 1.0
_ERASE_LINE = "\r\x1b[K"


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


def command(function: Callable[..., Report]) -> click.Command:
    """Make a command, with --json and --quiet, of a function that returns a report."""

    @functools.wraps(function)
    def invoke(as_json: bool, quiet: bool, **options: Any) -> Exit:
        report = function(**options)
        if as_json:
            click.echo(json.dumps(report.data, indent=2, allow_nan=False))
        else:
            click.echo("\n".join(map(printable, report.lines)))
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
    erase = _ERASE_LINE if sys.stderr.isatty() else ""
    with contextlib.suppress(OSError):
        click.echo(f"{erase}graphkit: {printable(line)}", err=True)


@contextlib.contextmanager
def working(task: str) -> Iterator[Callable[[int, int], None]]:
    """Show progress if the block takes long. It may call what it gets with (done, total)."""
    start, finished, count = time.monotonic(), threading.Event(), ""

    def advance(done: int, total: int) -> None:
        nonlocal count
        count = f" {done}/{total}"

    def show() -> None:
        if finished.wait(_PATIENCE_SECONDS):
            return
        if not sys.stderr.isatty():
            say(f"{task}...")
            return
        while not finished.is_set():
            status = f"{task}{count} ({time.monotonic() - start:.0f} s)"
            click.echo(_ERASE_LINE + status, nl=False, err=True)
            finished.wait(0.25)
        click.echo(_ERASE_LINE, nl=False, err=True)

    if click.get_current_context().params["quiet"]:
        yield advance
        return
    ticker = threading.Thread(target=show, daemon=True)
    ticker.start()
    try:
        yield advance
    finally:
        finished.set()
        ticker.join()
