"""Lets pickles find the modules that have moved since they were written."""

import importlib
import sys

_MOVED = {
    "formats.extras": "formats.binary.extras",
    "formats.tensors": "formats.binary.tensors",
    "schema.attributes": "ops.schema.attributes",
    "schema.facts": "ops.facts",
    "schema.op_schema": "ops.schema.op_schema",
    "schema.registry": "ops.registry",
}

for old, new in _MOVED.items():
    sys.modules[f"graphkit.{old}"] = importlib.import_module(f"graphkit.{new}")
