"""Puts a profile in ONNX Runtime's words, which the scripts that read its profiles look for."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from graphkit.errors import RunError


def reword_trace(path: str) -> None:
    """Rewrite a trace, so that kernels are "Node" events and all others are "Session" events."""
    file = Path(path)
    try:
        events = json.loads(file.read_text(encoding="utf-8"))
        file.write_text(json.dumps(list(map(_reworded, events))), encoding="utf-8")
    except OSError as error:
        raise RunError(f"Cannot write the profile to {path}: {error.strerror}.") from error


def _reworded(event: dict[str, Any]) -> dict[str, Any]:
    if event["cat"] != "kernel":
        return event | {"cat": "Session"}
    details = event["args"]
    operator = details.get("op_type") or "+".join(details.get("op_types", ())) or event["name"]
    return event | {
        "cat": "Node",
        "name": f"{event['name']}_kernel_time",
        "args": details | {"op_name": operator},
    }
