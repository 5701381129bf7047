"""Lets a test ask for Graphviz."""

import os
import shutil

import pytest


def require_dot():
    """Without the `dot` program a test fails in CI, and is skipped elsewhere."""
    if shutil.which("dot") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Graphviz is not installed")
