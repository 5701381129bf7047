"""Hands a model to Netron, which a browser on this machine then shows."""

from __future__ import annotations

import contextlib
import logging
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Self

from graphkit import formats
from graphkit.edit.values import all_values
from graphkit.errors import GraphError
from graphkit.ir import Module
from graphkit.ir.doors import unchecked
from graphkit.passes.conversions import whole_model

_LOOPBACK = "127.0.0.1"
_open_viewers: set[Viewer] = set()
"""Keeps each one's files for as long as it serves them, whether or not the caller keeps it."""


class Viewer:
    """Netron, serving a copy of a model at `url` until it is closed or the program ends.

    A notebook displays it inline.
    """

    def __init__(self, folder: tempfile.TemporaryDirectory[str], port: int) -> None:
        self._folder, self._address = folder, (_LOOPBACK, port)
        _open_viewers.add(self)

    @property
    def url(self) -> str:
        """Where a browser on this machine finds it."""
        return f"http://{_LOOPBACK}:{self._address[1]}"

    def wait(self) -> None:
        """Block until Ctrl-C, and then close."""
        with self, contextlib.suppress(KeyboardInterrupt):
            while self in _open_viewers:
                time.sleep(0.2)

    def close(self) -> None:
        """Stop the server, and delete the copy."""
        if self in _open_viewers:
            _open_viewers.remove(self)
            _netron().stop(self._address)
            self._folder.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def _repr_html_(self) -> str:
        return f'<iframe src="{self.url}" width="100%" height="700" style="border:0"></iframe>'

    def __repr__(self) -> str:
        return f"Viewer({self.url!r})"


def view(module: Module, port: int | None = None, browse: bool | None = None) -> Viewer:
    """Serve a model, with its inferred types, on a free port of the loopback address or on `port`.

    `browse` opens a browser on it, which is the default outside a notebook.
    """
    if port is not None and not (isinstance(port, int) and 0 <= port < 2**16):
        raise GraphError(f"A port is a number up to 65535, not {port!r}.")
    netron = _netron()
    if any(viewer.url.endswith(f":{port}") for viewer in _open_viewers):
        raise GraphError(f"Another viewer has port {port}. Close it first.")
    # Netron serves every file beside the model, so the model gets a folder of its own.
    folder = tempfile.TemporaryDirectory(prefix="graphkit-", ignore_cleanup_errors=True)
    path = Path(folder.name, "model.onnx")
    with contextlib.ExitStack() as undo:
        undo.callback(folder.cleanup)
        formats.save_module(_with_types(module), path, None)
        viewer = Viewer(folder, _serve(netron, path, port or 0))
        undo.pop_all()
    if "ipykernel" not in sys.modules if browse is None else browse:
        import webbrowser  # slow to import, and most programs view nothing

        webbrowser.open(viewer.url)
    return viewer


def _with_types(module: Module) -> Module:
    copy = module.copy()
    with contextlib.suppress(GraphError):
        whole_model.settle(copy)
    values = all_values(copy.graph)
    for value, type_ in [(value, value.type) for value in values if value.initializer is None]:
        unchecked.set_declared(value, type_)
    whole_model.trust_declarations(copy)
    return copy


def _serve(netron: Any, path: Path, port: int) -> int:
    # Netron sets up logging for the whole process unless it finds a handler.
    root, handler = logging.getLogger(), logging.NullHandler()
    root.addHandler(handler)
    try:
        return int(netron.start(str(path), address=(_LOOPBACK, port), browse=False)[1])
    except OSError as error:
        raise GraphError(f"Cannot serve on port {port}: {error.strerror or error}.") from None
    finally:
        root.removeHandler(handler)


def _netron() -> Any:
    try:
        import netron  # type: ignore[import-untyped]
    except ImportError:
        raise GraphError('Viewing needs Netron: pip install "graphkit-onnx[view]".') from None
    return netron
