"""`with` blocks that clean up even when an interrupt keeps their `__exit__` from running.

A KeyboardInterrupt can arrive as `__exit__` is called, or in the middle of it, and no `finally`
is safe from a second one. But however a `with` statement is left, Python releases the `__exit__`
that it looked up on entry. So that is made a fresh object, and a weak reference to it runs the
cleanup, through built-in functions alone: Python delivers signals only between bytecodes.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from functools import partial, wraps
from itertools import filterfalse
from typing import TYPE_CHECKING, Any, ParamSpec
from weakref import ref

_Arguments = ParamSpec("_Arguments")


class _FreshExit:
    def __get__(self, block: Guarded | None, owner: type[Guarded]) -> Callable[..., Any]:
        if block is None:
            return owner._leave
        # Unlike a bound method, this stays alive during its call, and no traceback holds it.
        leave = partial(block._leave)
        block._exit = ref(leave)
        return leave


class Guarded:
    """A context manager whose `_leave` is its `__exit__`, and whose `__enter__` calls `_guard`."""

    __slots__ = ("_exit", "_on_release")
    _exit: ref[Any]
    _on_release: ref[Any] | None

    if TYPE_CHECKING:

        def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None: ...

    else:
        __exit__ = _FreshExit()

    def _leave(self, kind: Any, error: BaseException | None, traceback: Any) -> bool | None:
        raise NotImplementedError

    def _guard(self, cleanup: Iterator[object]) -> None:
        """Run an iterator to its end once the block is left, unless `_on_release` is cleared."""
        # There is no `with` statement behind an ExitStack, or a direct call of `__enter__`.
        if hasattr(self, "_exit") and (leave := self._exit()) is not None:
            # No id is 0, so the filter lets nothing through, and one `next` exhausts it.
            self._on_release = ref(leave, partial(next, filterfalse(id, cleanup)))


class _GeneratorBlock(Guarded):
    __slots__ = ("_make", "_manager")

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make

    def __enter__(self) -> None:
        self._manager = self._make()
        self._guard(iter(self._manager.gen.close, None))
        self._manager.__enter__()

    def _leave(self, kind: Any, error: BaseException | None, traceback: Any) -> bool | None:
        return bool(self._manager.__exit__(kind, error, traceback))

    def __call__(self, function: Callable[..., Any]) -> Any:
        return self._make()(function)


def guarded(
    generator: Callable[_Arguments, Iterator[None]],
) -> Callable[_Arguments, contextlib.AbstractContextManager[None]]:
    """`contextlib.contextmanager` for a generator that yields inside a block of edits.

    Left suspended by an interrupt, it would hold that block open for as long as the traceback.
    """
    manager = contextlib.contextmanager(generator)

    @wraps(generator)
    def block(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _GeneratorBlock:
        return _GeneratorBlock(partial(manager, *arguments, **keywords))

    return block
