"""Build, edit and run ONNX models in memory, on OpenCL devices or numpy."""

import importlib
from typing import TYPE_CHECKING

from graphkit.analysis.compare.comparison import compare
from graphkit.analysis.compare.report import Comparison
from graphkit.analysis.diff.difference import Difference, diff
from graphkit.analysis.drawing import Drawing
from graphkit.analysis.feeds.generation import generate_feeds
from graphkit.analysis.quantization import QuantizationReport
from graphkit.analysis.summary import Summary
from graphkit.analysis.viewing import Viewer
from graphkit.errors import DeviceError, FeedError, GraphError, GraphkitError, LoadError, RunError
from graphkit.formats import (
    parse_attribute,
    parse_function,
    parse_graph,
    parse_node,
    parse_nodes,
    parse_tensor,
)
from graphkit.ir import Function, Graph, Node, Outlet
from graphkit.ir.matching import Match, either
from graphkit.model import Model, compose, load, parse, trace
from graphkit.ops import ONNX_DOMAIN, Opset, Registry
from graphkit.pickling import restore_pickled  # noqa: F401  (every pickle names it here)
from graphkit.providers.base import DeviceArray, Executable, Provider, RunContext
from graphkit.runtime import IOBinding, RunOptions, SessionOptions
from graphkit.session import Session
from graphkit.types import (
    MapType,
    OpaqueType,
    OptionalType,
    SequenceType,
    SparseTensor,
    SparseTensorType,
    TensorType,
    ValueType,
    parse_type,
)

if TYPE_CHECKING:
    from graphkit.providers.opencl import DeviceInfo, devices
    from graphkit.providers.opencl.ops.custom import OpenCLKernel
    from graphkit.providers.opencl.tuning import tune
else:
    # A program that stays on the host need not pay for importing the OpenCL provider.
    _ON_DEMAND = {
        "DeviceInfo": "graphkit.providers.opencl",
        "devices": "graphkit.providers.opencl",
        "OpenCLKernel": "graphkit.providers.opencl.ops.custom",
        "tune": "graphkit.providers.opencl.tuning",
    }

    def __getattr__(name: str) -> object:
        if name not in _ON_DEMAND:
            raise AttributeError(f"module 'graphkit' has no attribute {name!r}")
        return getattr(importlib.import_module(_ON_DEMAND[name]), name)


__all__ = [
    "ONNX_DOMAIN",
    "Comparison",
    "DeviceArray",
    "DeviceError",
    "DeviceInfo",
    "Difference",
    "Drawing",
    "Executable",
    "FeedError",
    "Function",
    "Graph",
    "GraphError",
    "GraphkitError",
    "IOBinding",
    "LoadError",
    "MapType",
    "Match",
    "Model",
    "Node",
    "OpaqueType",
    "OpenCLKernel",
    "Opset",
    "OptionalType",
    "Outlet",
    "Provider",
    "QuantizationReport",
    "Registry",
    "RunContext",
    "RunError",
    "RunOptions",
    "SequenceType",
    "Session",
    "SessionOptions",
    "SparseTensor",
    "SparseTensorType",
    "Summary",
    "TensorType",
    "ValueType",
    "Viewer",
    "compare",
    "compose",
    "devices",
    "diff",
    "either",
    "generate_feeds",
    "load",
    "parse",
    "parse_attribute",
    "parse_function",
    "parse_graph",
    "parse_node",
    "parse_nodes",
    "parse_tensor",
    "parse_type",
    "trace",
    "tune",
]
