"""Gathers the commands, and turns whatever goes wrong into one line and an exit code."""

from __future__ import annotations

import errno
import importlib.metadata
import io
import os
import sys
import warnings
from collections.abc import Sequence

import click

from graphkit.cli import changing, comparing, inspecting, listing, quantizing, running
from graphkit.cli.console import Exit, say
from graphkit.errors import DeviceError, GraphkitError, RunError

_DEBUG_VARIABLE = "GRAPHKIT_DEBUG"


def _show_version(context: click.Context, _: click.Parameter, is_asked: bool) -> None:
    if is_asked:
        try:
            version = importlib.metadata.version("graphkit-onnx")
        except importlib.metadata.PackageNotFoundError:
            version = "(a source tree that is not installed)"
        click.echo(f"graphkit {version}")
        context.exit()


@click.group(
    commands=[
        *inspecting.COMMANDS,
        *listing.COMMANDS,
        *running.COMMANDS,
        *changing.COMMANDS,
        *quantizing.COMMANDS,
        *comparing.COMMANDS,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit codes: 0 success, 1 the answer is no (check, diff, compare, devices), "
    "2 bad usage, 3 a bad model or file, 4 a failed run, 5 no working device.",
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version and exit.",
)
def application() -> None:
    """Inspect, change and run ONNX models."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, by default the process's own, and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            return _run(list(sys.argv[1:] if arguments is None else arguments))
    except KeyboardInterrupt:
        say("interrupted")
        return Exit.INTERRUPTED
    except Exception as error:
        if _is_closed_pipe(error):
            # Python flushes again on its way out, which would complain of the same pipe.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return Exit.BROKEN_PIPE
        if os.environ.get(_DEBUG_VARIABLE):
            raise
        code, message = _explain(error)
        say(f"error: {message}")
        return code


def _run(arguments: list[str]) -> int:
    try:
        with application.make_context("graphkit", arguments or ["--help"]) as context:
            return int(application.invoke(context))
    except click.exceptions.Exit as done:
        return done.exit_code


def _is_closed_pipe(error: Exception) -> bool:
    # Windows reports one as EINVAL, as it does a bad file name, but that error has the name.
    is_invalid = type(error) is OSError and error.errno == errno.EINVAL and error.filename is None
    return is_invalid or isinstance(error, BrokenPipeError)


def _explain(error: Exception) -> tuple[Exit, str]:
    match error:
        case click.UsageError():
            command = error.ctx.command_path if error.ctx else "graphkit"
            return Exit.USAGE, f"{error.format_message()} See `{command} --help`."
        case DeviceError():
            return Exit.DEVICE, str(error)
        case RunError():
            return Exit.RUN, str(error)
        case MemoryError():
            return Exit.RUN, f"Out of memory. {error}"
        case GraphkitError():
            return Exit.BAD_INPUT, str(error)
        case OSError():
            place = f": {error.filename!r}" if error.filename else ""
            return Exit.BAD_INPUT, f"{error.strerror or error}{place}."
    advice = f"This is a bug in graphkit; {_DEBUG_VARIABLE}=1 shows the traceback."
    return Exit.BUG, f"{type(error).__name__}: {error}. {advice}"
