"""ONNX Runtime's options, and what they mean for graphkit."""

from __future__ import annotations

import enum
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import attrs

from graphkit import runtime
from graphkit.edit.values import dimension_names
from graphkit.errors import GraphError
from graphkit.ort.errors import OptionError
from graphkit.ort.values import OrtValue
from graphkit.types.dims import canonical

if TYPE_CHECKING:
    from graphkit.model import Model

_VERBOSE, _INFO, _WARNING, _FATAL = 0, 1, 2, 4
_INHERITED = -1
_default_levels = {"severity": _WARNING}


class GraphOptimizationLevel(enum.IntEnum):
    """Every level but ORT_DISABLE_ALL means all of graphkit's optimisations."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Accepted, with no effect."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    """Accepted, with no effect."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def set_default_logger_severity(severity: int) -> None:
    """Set the level for options that state none: 0 logs every step, 1 each run, 2 to 4 neither."""
    if not _VERBOSE <= severity <= _FATAL:
        raise GraphError(f"A logging severity is from {_VERBOSE} to {_FATAL}, not {severity}.")
    _default_levels["severity"] = severity


def set_default_logger_verbosity(verbosity: int) -> None:
    """Accepted, with no effect: severity 0 already logs all that there is."""


def _verbosity(severity: int) -> int:
    severity = _default_levels["severity"] if severity == _INHERITED else severity
    return {_VERBOSE: 2, _INFO: 1}.get(severity, 0)


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise GraphError(f"There is no configuration entry {key!r}.")
    return entries[key]


class _ExternalInitializer(OrtValue):
    """Stands for a weight whose data file may be absent."""


@attrs.define(eq=False)
class SessionOptions:
    """How a session is made. Settings for threads, order and memory patterns have no effect."""

    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    optimized_model_filepath: str | os.PathLike[str] = ""
    enable_cpu_mem_arena: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str | os.PathLike[str] = "onnxruntime_profile_"
    logid: str = ""
    log_severity_level: int = _INHERITED
    log_verbosity_level: int = 0
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    inter_op_num_threads: int = 0
    intra_op_num_threads: int = 0
    use_deterministic_compute: bool = False
    """Turns `math_shortcuts` off. No result depends on the order in which threads finish."""
    use_per_session_threads: bool = True
    _entries: dict[str, str] = attrs.field(factory=dict, init=False)
    _dimensions: dict[str, int] = attrs.field(factory=dict, init=False)
    _initializers: dict[str, OrtValue] = attrs.field(factory=dict, init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Keep an entry. A session honours or refuses those that change results or files."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """An entry that was added."""
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fix a named dimension of the inputs."""
        self._dimensions[name] = size

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Use this value in place of one of the model's initializers."""
        self._initializers[name] = value

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        """Use these values for initializers whose data is external, and need not be there."""
        if len(names) != len(values):
            raise OptionError(f"There are {len(names)} names for {len(values)} initializers.")
        for name, value in zip(names, values, strict=True):
            self._initializers[name] = _ExternalInitializer(value.numpy())

    def entry(self, key: str) -> str | None:
        """A configuration entry, or None if it was not added."""
        return self._entries.get(key)

    @property
    def replaces_external_data(self) -> bool:
        """Whether `add_external_initializers` was used."""
        return any(isinstance(value, _ExternalInitializer) for value in self._initializers.values())

    def register_custom_ops_library(self, path: str) -> None:
        """Raise, since only ONNX Runtime can load such a library."""
        raise GraphError(
            f"graphkit cannot load ONNX Runtime's operator library {path!r}. Write the operators "
            "in a gk.Registry, and pass InferenceSession(gk.load(path, registry))."
        )

    def apply_to(self, model: Model) -> None:
        """Put the dimensions and initializers that were added here into a model."""
        if not (self._dimensions or self._initializers):
            return
        stored = {value.name for value in model.graph.initializers}
        for name, given in self._initializers.items():
            if isinstance(given, _ExternalInitializer) and name not in stored:
                raise OptionError(f"The model has no initializer {name!r} to replace.")
        # As in ONNX Runtime, a name that no input has is ignored.
        inputs = model.graph.inputs
        known = {*dimension_names(inputs), *(dim for value in inputs for dim in value.shape or ())}
        sizes = {n: size for n, size in self._dimensions.items() if canonical(n) in known - {None}}
        with model.edit():
            model.set_dims(sizes)
            for value in model.graph.initializers:
                if value.name in self._initializers:
                    value.value = self._initializers[value.name].numpy()

    def to_graphkit(self, **others: Any) -> runtime.SessionOptions:
        """The `gk.SessionOptions` that mean the same, with some more."""
        return runtime.SessionOptions(
            optimize=self.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL,
            arena=self.enable_cpu_mem_arena,
            profile=self.enable_profiling,
            profile_prefix=self.profile_file_prefix,
            log_id=self.logid,
            math_shortcuts=not self.use_deterministic_compute,
            verbosity=_verbosity(self.log_severity_level),
            **others,
        )


@attrs.define(eq=False)
class RunOptions:
    """How one run is logged. Setting `terminate`, from any thread, stops the runs that use it."""

    logid: str = ""
    log_severity_level: int = _INHERITED
    log_verbosity_level: int = 0
    only_execute_path_to_fetches: bool = False
    """Has no effect: a run never computes more than that."""
    _entries: dict[str, str] = attrs.field(factory=dict, init=False)
    _shared: runtime.RunOptions = attrs.field(factory=runtime.RunOptions, init=False)

    @property
    def terminate(self) -> bool:
        """While set, every run with these options stops with a RunError."""
        return self._shared.cancelled

    @terminate.setter
    def terminate(self, terminate: bool) -> None:
        self._shared.cancelled = terminate

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Keep an entry, which has no effect."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """An entry that was added."""
        return _entry(self._entries, key)

    def to_graphkit(self) -> runtime.RunOptions:
        """The `gk.RunOptions` that mean the same, and that `terminate` cancels."""
        self._shared.tag, self._shared.verbosity = self.logid, _verbosity(self.log_severity_level)
        return self._shared
