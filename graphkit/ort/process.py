"""ONNX Runtime's calls that concern the whole process, and standing in for it."""

from __future__ import annotations

import sys
from typing import Any

from graphkit.errors import warn
from graphkit.ops import seed_unseeded_draws

VERSION = "1.32.0"
"""The release of ONNX Runtime whose calls these follow, for scripts that compare versions."""


def install() -> None:
    """Make `import onnxruntime` give `graphkit.ort` from here on, in this process.

    Call it before importing the program that uses ONNX Runtime.
    """
    ours = sys.modules["graphkit.ort"]
    if sys.modules.get("onnxruntime") not in (None, ours):
        warn("onnxruntime was imported before install(), and whatever imported it still uses it.")
    for inner in ("", ".capi", ".capi.onnxruntime_pybind11_state"):
        sys.modules[f"onnxruntime{inner}"] = sys.modules[f"graphkit.ort{inner}"]


def set_seed(seed: int) -> None:
    """Make the random operators that have no seed draw the same series of numbers from here on."""
    seed_unseeded_draws(seed)


def get_version_string() -> str:
    """The release of ONNX Runtime whose calls these follow."""
    return VERSION


def get_build_info() -> str:
    """A line that says what is running in ONNX Runtime's place."""
    return f"graphkit, standing in for ONNX Runtime {VERSION}"


def disable_telemetry_events() -> None:
    """Do nothing: graphkit sends no telemetry."""


def enable_telemetry_events() -> None:
    """Do nothing: graphkit sends no telemetry."""


def preload_dlls(*arguments: Any, **keywords: Any) -> None:
    """Do nothing: graphkit needs no CUDA library."""


def set_global_thread_pool_sizes(intra_op_num_threads: int, inter_op_num_threads: int) -> None:
    """Do nothing: the OpenCL driver and numpy choose their own threads."""
