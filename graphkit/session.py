"""`Session`: a model, from memory or from a file, made ready to run."""

from __future__ import annotations

import time
from typing import Any

from graphkit import formats
from graphkit.errors import GraphError
from graphkit.ir import Graph, Module
from graphkit.ops import Registry
from graphkit.pickling import reduce_session
from graphkit.runtime import Engine, ProviderList, SessionOptions


class Session(Engine):
    """Runs a snapshot of a model, which later edits do not reach. Threads may share it.

    `providers` is a priority list of "opencl", "numpy", "reference" and `Provider` objects. Left
    out it is all three, skipping OpenCL where no device works or the work is too small.
    """

    def __init__(
        self,
        model: Module | formats.ModelSource,
        options: SessionOptions | None = None,
        providers: ProviderList | None = None,
        registry: Registry | None = None,
    ) -> None:
        start = time.perf_counter_ns()
        if isinstance(model, Graph):
            raise GraphError("A session runs a model. Wrap the graph first: gk.Model(graph).")
        module = model if isinstance(model, Module) else formats.load_module(model, registry)
        super().__init__(module, options, providers, registry, loading_since_ns=start)

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_session(self)
