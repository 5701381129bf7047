"""ONNX Runtime's everyday Python calls, so that a script moves over by changing its import.

```python
import graphkit.ort as ort

session = ort.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
(probabilities,) = session.run(None, {"x": batch})
```
"""

from graphkit.ort.binding import IOBinding
from graphkit.ort.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from graphkit.ort.providers import get_all_providers, get_available_providers, get_device
from graphkit.ort.session import InferenceSession, NodeArg
from graphkit.ort.values import OrtValue
from graphkit.runtime import ModelMetadata

__version__ = "1.32.0+graphkit"
"""The release of ONNX Runtime whose calls these follow, for scripts that compare versions."""

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]
