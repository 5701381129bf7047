"""`InferenceSession`: ONNX Runtime's calls over a `gk.Session`."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from graphkit.errors import GraphError, GraphkitError
from graphkit.formats import ModelSource
from graphkit.ir import Outlet
from graphkit.model import Model
from graphkit.ort.binding import IOBinding
from graphkit.ort.errors import BadFeedError, OptionError, UnsupportedModelError, as_ort_errors
from graphkit.ort.options import RunOptions, SessionOptions
from graphkit.ort.preparing import open_model, save_optimized, untied
from graphkit.ort.providers import ProviderNames, Settings, choose
from graphkit.ort.traces import reword_trace
from graphkit.ort.values import OrtValue
from graphkit.runtime import ModelMetadata
from graphkit.session import Session
from graphkit.types import (
    Dim,
    MapType,
    OptionalType,
    SequenceType,
    TensorType,
    ValueType,
    dtype_name,
    shape_of,
)


@attrs.frozen
class NodeArg:
    """An input or output. Its shape is empty for a scalar, and when the rank is unknown."""

    name: str
    type: str
    shape: list[Dim] = attrs.field(hash=False)


class InferenceSession:
    """Runs a model from a path, bytes, a ModelProto or a `gk.Model`. Threads may share it.

    `graphkit_session` is the `gk.Session` underneath, with its `placement`. ONNX Runtime's further
    keywords, such as `disabled_optimizers`, are accepted and have no effect.
    """

    graphkit_session: Session

    def __init__(
        self,
        path_or_bytes: ModelSource | Model,
        sess_options: SessionOptions | None = None,
        providers: ProviderNames | None = None,
        provider_options: Sequence[Settings] | None = None,
        **unused: Any,
    ) -> None:
        if not isinstance(sess_options, SessionOptions | None):
            raise GraphError(
                f"sess_options must be a graphkit.ort.SessionOptions, not {sess_options!r}. "
                "Providers go in providers=."
            )
        self._options = sess_options or SessionOptions()
        self._started_ns = time.time_ns()
        with as_ort_errors():
            self._model = open_model(path_or_bytes, self._options)
            self._start(providers, provider_options)
            if self._options.optimized_model_filepath:
                save_optimized(self._model, self._options)

    def _start(self, providers: ProviderNames | None, options: Sequence[Settings] | None) -> None:
        with as_ort_errors(OptionError):
            choice = choose(providers, options)
            if self._options.entry("session.disable_cpu_ep_fallback") == "1":
                choice = choice.without_cpu()
        translated, model = self._options.to_graphkit(device=choice.device), untied(self._model)
        with as_ort_errors(UnsupportedModelError):
            self.graphkit_session = Session(model, translated, choice.listed)
        self._providers = choice.settings
        self._is_profiling = translated.profile

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that must be fed."""
        return self._described(self.graphkit_session.inputs)

    def get_outputs(self) -> list[NodeArg]:
        """The outputs."""
        return self._described(self.graphkit_session.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The initializers that a run may feed."""
        return self._described(self.graphkit_session.optional_inputs)

    def get_modelmeta(self) -> ModelMetadata:
        """The model's producer, graph name, domain, description, version and custom entries."""
        return self.graphkit_session.metadata

    def get_session_options(self) -> SessionOptions:
        """The options that the session was made with."""
        return self._options

    def get_providers(self) -> list[str]:
        """The providers in use. A GPU's is among them only if OpenCL has a working GPU."""
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The options of each provider in use. Of these only `device_id` has an effect."""
        return {name: dict(settings) for name, settings in self._providers.items()}

    def set_providers(
        self,
        providers: ProviderNames | None = None,
        provider_options: Sequence[Settings] | None = None,
    ) -> None:
        """Start again with other providers."""
        self._start(providers, provider_options)

    def enable_fallback(self) -> None:
        """Do nothing: with ONNX Runtime's provider names, a failing device always falls back."""

    def disable_fallback(self) -> None:
        """Do nothing. To insist on a device, list graphkit's providers: `["opencl"]`."""

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs in order, or all of them if none is named."""
        if not isinstance(input_feed, Mapping):
            given = type(input_feed).__name__
            raise BadFeedError(f"input_feed is a dict by input name, not {given}.")
        if isinstance(output_names, str):
            raise BadFeedError(f"output_names is a list, as in [{output_names!r}], or None.")
        feeds = {name: self._as_fed(name, value) for name, value in input_feed.items()}
        names = list(output_names or ()) or None
        options = run_options.to_graphkit() if run_options else None
        with as_ort_errors():
            results = self.graphkit_session.run(feeds, names, options=options)
        return [results[name] for name in names or (v.name for v in self._model.graph.outputs)]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """Like `run`, with each result in an `OrtValue` on the host."""
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run in another thread, which then calls `callback(outputs, user_data, error or "")`."""
        feeds = dict(input_feed)

        def run_and_report() -> None:
            try:
                outputs, problem = self.run(output_names, feeds, run_options), ""
            except GraphkitError as error:
                outputs, problem = [], str(error)
            callback(outputs, user_data, problem)

        threading.Thread(target=run_and_report).start()

    def io_binding(self) -> IOBinding:
        """An empty binding for `run_with_iobinding`."""
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Run with a binding's inputs, and leave the results in it."""
        options = run_options.to_graphkit() if run_options else None
        with as_ort_errors():
            self.graphkit_session.run_bound(iobinding.graphkit_binding, options)

    def end_profiling(self) -> str:
        """Stop profiling and return the path of the Chrome trace; "" if profiling is off."""
        if not self._is_profiling:
            return ""
        self._is_profiling = False
        path = self.graphkit_session.end_profiling()
        reword_trace(path)
        return path

    def get_profiling_start_time_ns(self) -> int:
        """When profiling began, on the clock of `time.time_ns`; 0 if it was never on."""
        return self._started_ns if self._options.enable_profiling else 0

    def _described(self, values: Sequence[Outlet]) -> list[NodeArg]:
        own = [self._model.graph[value.name] for value in values]
        return [NodeArg(value.name, _type_name(value.type), _shape(value)) for value in own]

    def _as_fed(self, name: str, feed: Any) -> Any:
        feed, graph = feed.graphkit_value if isinstance(feed, OrtValue) else feed, self._model.graph
        # ONNX Runtime does not check the rank of what feeds a scalar.
        is_single = isinstance(feed, np.ndarray) and feed.ndim and feed.size == 1
        return feed.reshape(()) if is_single and name in graph and graph[name].shape == () else feed


def _type_name(type_: ValueType | None) -> str:
    if isinstance(type_, MapType):
        return f"map({dtype_name(type_.key)},{_type_name(type_.element)})"
    if isinstance(type_, SequenceType):
        return f"seq({_type_name(type_.element)})"
    if isinstance(type_, OptionalType):
        return f"optional({_type_name(type_.element)})"
    return "" if type_ is None else type_.signature


def _shape(value: Outlet) -> list[Dim]:
    """The inferred shape, with the file's own names for the dimensions that are not fixed."""
    is_optional = isinstance(value.type, OptionalType) and isinstance(
        value.type.element, TensorType
    )
    inferred = list((shape_of(value.type) if is_optional else value.shape) or ())
    declared = shape_of(value.declared_type) or ()
    if len(declared) != len(inferred):
        return inferred
    pairs = zip(inferred, declared, strict=True)
    return [dim if isinstance(dim, int) or stated is None else stated for dim, stated in pairs]
