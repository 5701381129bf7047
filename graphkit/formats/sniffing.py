"""Tells what a file holds from its first bytes and its suffix, and decodes text."""

from __future__ import annotations

import enum
import json
import os
import re
from pathlib import PurePath

from graphkit.errors import LoadError

HEAD_BYTES = 4096


class Format(enum.Enum):
    """The ways to store a model, under the onnx package's names."""

    BINARY = "protobuf"
    TEXT = "onnxtxt"
    JSON = "json"
    TEXTPROTO = "textproto"


_SUFFIXES = {
    **dict.fromkeys([".onnxtxt", ".onnxtext"], Format.TEXT),
    **dict.fromkeys([".json", ".onnxjson"], Format.JSON),
    **dict.fromkeys([".textproto", ".txtpb", ".prototxt", ".pbtxt"], Format.TEXTPROTO),
}
_EXPORT = "Export the model to ONNX first."
_OTHER_FORMATS = {
    rb"version https://git-lfs": (
        "a Git LFS pointer, not the model itself. Run `git lfs pull`, or download the file."
    ),
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|\?xml|html\b|head\b|body\b|title\b|script\b|meta\b)": (
        "an HTML or XML page, as when a download fails or the link is to a page about the model."
    ),
    rb"PK\x03\x04.*(\.pkl|/version|/byteorder)|\x80[\x02-\x05].{0,12}l\xfc\x9cF\xf9 j\xa8P\x19": (
        f"a PyTorch checkpoint. {_EXPORT}"
    ),
    rb"PK\x03\x04": "a zip archive, such as a PyTorch, Keras or NumPy file, not an ONNX model.",
    rb"\x80[\x02-\x05]": f"a Python pickle, such as a PyTorch or scikit-learn model. {_EXPORT}",
    rb'.{4}\0{4}\{\s*["}]': f"a safetensors file, which holds weights but no graph. {_EXPORT}",
    rb".{4}ORTM": "in ONNX Runtime's own .ort format. Use the .onnx file that it was made from.",
    rb".{4}TFL3": f"a TensorFlow Lite model. {_EXPORT}",
    rb"\x89HDF": f"an HDF5 file, such as a Keras model. {_EXPORT}",
    rb"GGUF": "a GGUF file, not an ONNX model.",
    rb"\x93NUMPY": "a NumPy array, not an ONNX model.",
    rb"\x1f\x8b|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh[1-9]": "compressed. Unpack it first.",
    rb"\0{16}": "full of zeros, as after a download or copy that failed.",
}
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f]")
_COMMENTS = re.compile(r"(?:\s+|#[^\n]*)*")
_TEXTPROTO_START = re.compile(r"\w+\s*[:{]")


def format_for_suffix(name: str | PurePath) -> Format:
    """The format that a file name asks for, in any case of letters; binary if it names none."""
    return _SUFFIXES.get(PurePath(name).suffix.lower(), Format.BINARY)


def file_name(file: object) -> str | None:
    """The path of an open file, if it has one."""
    is_file = hasattr(file, "read") or hasattr(file, "write")
    name = getattr(file, "name", None) if is_file else None
    return os.fsdecode(name) if isinstance(name, str | bytes | os.PathLike) else None


def refuse_other_formats(head: bytes) -> None:
    """Raise, naming what the file is, if it is something that people mistake for a model."""
    if not head:
        raise LoadError("It is empty.")
    for signature, description in _OTHER_FORMATS.items():
        if re.match(signature, head, re.DOTALL):
            raise LoadError(f"It is {description}")


def is_text(head: bytes, suggested: Format) -> bool:
    """Whether a file is text. The contents decide, so that a wrong suffix does no harm."""
    start = head.decode(json.detect_encoding(head), "replace")
    # A binary model nearly always starts with its IR version, whose tag is a control character.
    return not _CONTROL_CHARACTER.search(start[: 64 if suggested == Format.BINARY else 1])


def decode(data: bytes) -> str:
    """A text file's contents, with its line ends as "\\n"."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        raise LoadError(
            f"It is neither a binary model nor text in {error.encoding.upper()}: line {line} has "
            f"the byte 0x{error.object[error.start]:02x}. If it is text, save it as UTF-8."
        ) from None
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")


def format_of_text(text: str) -> Format:
    """Which text format this is; the three begin differently."""
    leading = _COMMENTS.match(text)
    start = leading.end() if leading else 0
    if text.startswith("{", start):
        return Format.JSON
    return Format.TEXTPROTO if _TEXTPROTO_START.match(text, start) else Format.TEXT
