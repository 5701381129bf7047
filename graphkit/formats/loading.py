"""Loads a model from a path, bytes, a file, a message or text."""

from __future__ import annotations

import contextlib
import copy
import io
import os
import stat
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import onnx

from graphkit.errors import LoadError, suggest
from graphkit.formats import sniffing
from graphkit.formats.binary.reader import Reader, as_load_errors
from graphkit.formats.binary.scanner import scan_model
from graphkit.formats.external.data_files import DataFolder, ModelReplacedError
from graphkit.formats.sniffing import file_name
from graphkit.formats.text import parser
from graphkit.formats.text.messages import parse_message
from graphkit.ir import Module
from graphkit.ops import Registry

ModelSource: TypeAlias = (
    str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO | onnx.ModelProto
)
_ATTEMPTS = 100


def load_module(
    source: ModelSource, registry: Registry | None = None, external_data: bool = True
) -> Module:
    """Read a model from a path, bytes, a binary file or a ModelProto, without judging its graph.

    With no `external_data`, and for a ModelProto, tensors in other files stay references.
    """
    try:
        if not isinstance(external_data, bool):
            raise LoadError(f"external_data is True or False, not {external_data!r}.")
        with as_load_errors():
            return _load(source, registry, defers=not external_data)
    except ModelReplacedError:
        raise LoadError(
            f"Cannot load {_describe(source)}. It was replaced after it was opened, so its "
            "external data may be another version's. Load it again."
        ) from None
    except LoadError as error:
        raise LoadError(f"Cannot load {_describe(source)}. {error}") from None
    except OSError as error:
        raise LoadError(f"Cannot load {_describe(source)}. {error.strerror or error}.") from error


def parse_module(text: str, registry: Registry | None = None) -> Module:
    """Read a model in ONNX text syntax."""
    with as_load_errors():
        return Reader(DataFolder(None, defers=True)).model(parser.model(text), registry)


def _load(source: Any, registry: Registry | None, defers: bool) -> Module:
    if isinstance(source, onnx.ModelProto):
        return Reader(DataFolder(None, defers=True)).model(copy.deepcopy(source), registry)
    if isinstance(source, str | os.PathLike):
        path = _existing_file(os.fsdecode(source))
        for _ in range(_ATTEMPTS):
            with contextlib.suppress(ModelReplacedError), path.open("rb") as file:
                return _read(file, path, registry, defers)
        raise ModelReplacedError
    if isinstance(source, bytes | bytearray | memoryview):
        return _read(io.BytesIO(source), None, registry, defers)
    if not hasattr(source, "read"):
        raise LoadError("A model comes from a path, bytes, a binary file or a ModelProto.")
    if getattr(source, "closed", False) or isinstance(source, io.TextIOBase):
        raise LoadError('The file must be open, in binary mode ("rb").')
    name = file_name(source)
    found = Path(name).absolute() if name and os.path.isfile(name) else None
    return _read(source, found, registry, defers)


def _read(opened: Any, path: Path | None, registry: Registry | None, defers: bool) -> Module:
    file = opened if _is_plain(opened) else io.BytesIO(opened.read())
    start = file.tell()
    head = file.read(sniffing.HEAD_BYTES)
    size = file.seek(0, os.SEEK_END) - start
    file.seek(start)
    folder = DataFolder(path, _status(opened), defers)
    sniffing.refuse_other_formats(head)
    if sniffing.is_text(head, sniffing.format_for_suffix(path or "")):
        text = sniffing.decode(file.read())
        message = parse_message(text, sniffing.format_of_text(text))
        return Reader(folder).model(message, registry)
    message, weights = scan_model(file, size)
    return Reader(folder, weights).model(message, registry)


def _status(file: Any) -> os.stat_result | None:
    """Of the regular file that is being read, if there is one."""
    try:
        status = os.fstat(file.fileno())
    except (AttributeError, OSError):
        return None
    return status if stat.S_ISREG(status.st_mode) else None


def _is_plain(file: object) -> bool:
    """Whether a file knows its size, and gives all the bytes that are asked for."""
    if isinstance(file, io.BufferedReader | io.BufferedRandom) and isinstance(file.raw, io.FileIO):
        return _status(file) is not None
    return isinstance(file, io.BytesIO)


def _existing_file(name: str) -> Path:
    path = Path(os.path.expanduser(name)).absolute()
    if os.path.isdir(path):
        models = sorted(each.name for each in path.glob("*.onnx"))
        hint = f" It holds {', '.join(models[:5])}." if models else ""
        raise LoadError(f"It is a folder, not a file.{hint}")
    if os.path.exists(path):
        return path
    if "=>" in name:
        raise LoadError("There is no such file. To read a model from text, use gk.parse.")
    if os.path.islink(path):
        raise LoadError(f"It is a link to {os.readlink(path)!r}, which is missing.")
    neighbours = os.listdir(path.parent) if os.path.isdir(path.parent) else []
    raise LoadError(f"The file does not exist.{suggest(path.name, sorted(neighbours))}")


def _describe(source: object) -> str:
    name = os.fsdecode(source) if isinstance(source, str | os.PathLike) else file_name(source)
    if name is None:
        return f"the {type(source).__name__} given"
    return repr(name if len(name) <= 300 else name[:300] + "...")
