"""ONNX Runtime's everyday Python calls, so that a script moves over by changing its import.

```python
import graphkit.ort as ort

session = ort.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
(probabilities,) = session.run(None, {"x": batch})
```

`install()` does the same for a program that cannot be changed.
"""

from graphkit.ort import capi as capi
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
from graphkit.ort.process import (
    VERSION,
    disable_telemetry_events,
    enable_telemetry_events,
    get_build_info,
    get_version_string,
    install,
    preload_dlls,
    set_global_thread_pool_sizes,
    set_seed,
)
from graphkit.ort.providers import get_all_providers, get_available_providers, get_device
from graphkit.ort.session import InferenceSession, NodeArg
from graphkit.ort.values import OrtValue
from graphkit.runtime import ModelMetadata

__version__ = version = VERSION
package_name = "onnxruntime"
cuda_version = ""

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
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]
