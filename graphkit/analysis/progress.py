"""Shows the progress of long work on stderr."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import TypeAlias

Advance: TypeAlias = Callable[[int, int | None], None]
"""Takes how many steps are done, and how many there are if that is known."""
Tasks: TypeAlias = Callable[[str], contextlib.AbstractContextManager[Advance]]
"""Opens a block for a named task."""

_PATIENCE_SECONDS = 1.0


@contextlib.contextmanager
def on_terminal(task: str, otherwise: Callable[[], None] = lambda: None) -> Iterator[Advance]:
    """Show a bar if the block takes long, or call `otherwise` if stderr is no terminal."""
    # Importing graphkit need not pay for these.
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    progress = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    bar = progress.add_task(task, total=None)
    is_shown = console.is_interactive or console.is_jupyter
    timer = threading.Timer(_PATIENCE_SECONDS, progress.start if is_shown else otherwise)
    timer.start()
    try:
        yield lambda done, total: progress.update(bar, completed=done, total=total)
    finally:
        timer.cancel()
        timer.join()
        progress.live.stop()


@contextlib.contextmanager
def unseen(task: str) -> Iterator[Advance]:
    """Show nothing."""
    yield lambda done, total: None
