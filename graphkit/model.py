"""`Model`: a module with its verbs, each one call downward."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from typing import Any, BinaryIO, Self, TypeAlias

import onnx

from graphkit import edit, formats
from graphkit.analysis.compare.verification import Verify, resize_verified, verified
from graphkit.analysis.drawing import Drawing, draw, notebook_bundle
from graphkit.analysis.feeds.generation import FeedSets
from graphkit.analysis.measured_ranges import measure_ranges, warning_of_noise
from graphkit.analysis.progress import Tasks
from graphkit.analysis.quantization import Calibration, QuantizationReport, quantize
from graphkit.analysis.summary import Summary, summarize
from graphkit.analysis.viewing import Viewer, view
from graphkit.edit.selection import Selection
from graphkit.edit.weights import Weights, load_weights, save_weights
from graphkit.formats.checkpoints import Checkpoint
from graphkit.formats.python.source import module_to_python
from graphkit.ir import Function, Module, Node, Outlet
from graphkit.ir.doors.unchecked import as_class
from graphkit.ir.tracing import trace_graph
from graphkit.ops import OpsetLike, Registry
from graphkit.passes import Pass, inline_functions, optimize, prune, set_dims
from graphkit.passes.conversions import (
    convert_opset,
    set_batch,
    set_input_shapes,
    to_float16,
    to_float32,
)
from graphkit.passes.conversions.freezing import freeze
from graphkit.passes.conversions.quantization import Method, Mode, Settings, dequantize
from graphkit.passes.conversions.standard import to_standard
from graphkit.pickling import reduce_model
from graphkit.runtime import ProviderList, SessionOptions
from graphkit.session import Session
from graphkit.types import Array, Dim

Destination: TypeAlias = str | os.PathLike[str] | BinaryIO


class Model(Module):
    """A main graph with its opsets, functions and metadata."""

    __slots__ = ()

    @property
    def ir_version(self) -> int:
        """The IR version that saving would write."""
        return formats.ir_version_of(self._borrowed())

    @ir_version.setter
    def ir_version(self, version: int) -> None:
        self._state_ir_version(version)

    def check(self, strict: bool = False, portable: bool = False) -> Self:
        """Resolve names, sort the nodes, and raise GraphError for the first fault.

        A declared shape that conflicts with the inferred one warns, or raises if `strict`.
        `portable` adds the rules of `onnx.checker`.
        """
        super().check(strict)
        if portable:
            formats.check_portable(self._borrowed())
        return self

    # As a part

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Add this model's nodes to the graph, body or function that its arguments are in.

        Inputs go by position or name. The result is the one output, or a tuple of them that their
        names also index. The nodes move to the graph's opset, and all calls share the weights.
        """
        return edit.call_model(self, inputs, named, convert=convert_opset)

    @staticmethod
    def _convert_function(function: Function, version: int) -> None:
        edit.convert_function(function, version, convert_opset)

    # Files

    def save(
        self, path: Destination, external_data: bool | str | None = None, check: bool = True
    ) -> None:
        """Write the model in the format that the suffix names, replacing any old file whole.

        `external_data` puts weights in a separate file, which it may name; by default that is
        done for a model that came that way or is over 2 GB.
        """
        if check:
            self.check()
        formats.save_module(self._borrowed(), path, external_data)

    def to_proto(self) -> onnx.ModelProto:
        """A new `onnx.ModelProto` of the model."""
        return formats.module_to_proto(self._borrowed())

    def to_text(self) -> str:
        """The model in ONNX text syntax."""
        return formats.module_to_text(self._borrowed())

    def to_python(self, weights: str | os.PathLike[str] | None = None) -> str:
        """Source that defines `build() -> Model`; large arrays go in the .npz file `weights`."""
        return module_to_python(self, weights)

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_model(self)

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self.copy()

    # Weights

    @property
    def weights(self) -> MutableMapping[str, Array]:
        """The weights by name, as read-only arrays. Assigning to it edits the model."""
        return Weights(self)

    def save_weights(self, path: str | os.PathLike[str]) -> None:
        """Write the weights to a safetensors file."""
        save_weights(self._borrowed(), path)

    def load_weights(
        self, source: Checkpoint, like: Checkpoint | None = None, *, partial: bool = False
    ) -> Self:
        """Take weights from safetensors files or a mapping, by name.

        Given `like`, the checkpoint that was exported, each goes where its namesake's contents are.
        One that the model needs but that cannot be placed raises, or with `partial` only warns.
        """
        load_weights(self._borrowed(), source, like, partial)
        return self

    # Looking

    def summary(
        self,
        dims: Mapping[str, int] | None = None,
        *,
        depth: int | None = None,
        scope: str | None = None,
    ) -> Summary:
        """The interface, operator counts, parameters and FLOPs; `dims` sizes named dimensions.

        `depth` adds totals for that many levels of scopes: all of them, or those inside `scope`.
        """
        return summarize(self, dims, depth, scope)

    def view(self, *, port: int | None = None, browse: bool | None = None) -> Viewer:
        """Show the model, with its inferred shapes, in Netron: in a browser, or in a notebook.

        It is served on the loopback address only, until the result is closed or the program ends.
        """
        return view(self._borrowed(), port, browse)

    def draw(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        placement: Session | Mapping[str, str] | None = None,
        diff: Model | None = None,
        around: str | Node | Outlet | None = None,
        radius: int = 2,
        scope: str | None = None,
        depth: int | None = None,
        fold: bool = True,
    ) -> Drawing:
        """A picture through Graphviz, written to `path` if given.

        A big model is folded to its scopes unless `fold` is False; `scope` and `depth` open it up.
        Nodes are coloured by family, by `placement`, or by how they differ from the model `diff`.
        `around` shows only what is within `radius` steps of a node or value.
        """
        return draw(
            self,
            path,
            placement=placement,
            diff=diff,
            around=around,
            radius=radius,
            scope=scope,
            depth=depth,
            fold=fold,
        )

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        return notebook_bundle(self)

    # Running

    def into_session(
        self,
        options: SessionOptions | None = None,
        providers: ProviderList | None = None,
        registry: Registry | None = None,
    ) -> Session:
        """A session of the model as it is now, with no serialisation."""
        return Session(self, options, providers, registry)

    # Editing. With `verify`, True or feeds, a change that moves the outputs is undone and raises.

    def rewrite(
        self,
        pattern: Callable[..., Any],
        replacement: Callable[..., Any],
        where: Callable[..., Any] | None = None,
        *,
        verify: Verify = False,
    ) -> int:
        """Replace each match of `pattern`, both being builder code, and return how many."""
        with verified(self, verify):
            return edit.rewrite(self, pattern, replacement, where, upgrade=convert_opset)

    def extract(
        self,
        inputs: Iterable[str | Outlet] | str | Outlet | None = None,
        outputs: Iterable[str | Outlet] | str | Outlet | None = None,
        *,
        nodes: Iterable[str | Node] | str | Node | None = None,
        scope: str | None = None,
    ) -> Self:
        """A new model of what lies between `inputs` and `outputs`, of `nodes`, or of a `scope`."""
        return edit.extract(self, inputs, outputs, nodes=nodes, scope=scope)

    def split(
        self,
        stages: int | None = None,
        *,
        at: edit.Cut | Iterable[edit.Cut] | None = None,
        relay: bool = True,
    ) -> list[Self]:
        """New models to run in turn: `stages` of about equal weight, or cut `at` values or scopes.

        Each stage's outputs are the next one's inputs. With `relay=False` a stage takes only what
        it reads, by name, from the model's inputs or any earlier stage.
        """
        return edit.split(self, stages, at, relay)

    def freeze(self, values: Mapping[str, Any] | Iterable[str] | str | None = None) -> Self:
        """Make inputs constants: `{"sr": 16000}`. Optional ones need no value; None means all."""
        freeze(self._borrowed(), values)
        return self

    def optimize(
        self,
        passes: Pass | Iterable[Pass] | None = None,
        skip: str | Iterable[str] | None = None,
        *,
        verify: Verify = False,
    ) -> Self:
        """Simplify the model, keeping its opset and interface.

        `passes` lists the names of built-in passes and functions that edit a model.
        """
        with verified(self, verify):
            optimize(self._borrowed() if passes is None else self, passes, skip)
        return self

    def convert_opset(self, version: int, *, verify: Verify = False) -> Self:
        """Move the model to another version of the standard domain, keeping its meaning."""
        with verified(self, verify):
            convert_opset(self._borrowed(), version)
        return self

    def set_input_shapes(self, shapes: Mapping[str, Iterable[Dim]]) -> Self:
        """Give inputs new shapes, and infer every other shape again."""
        set_input_shapes(self._borrowed(), shapes)
        return self

    def resize_inputs(
        self, shapes: Mapping[str, Iterable[Dim]], *, loop: bool = False, verify: Verify = False
    ) -> Self:
        """Like `set_input_shapes`, and repair the sizes that are written into nodes.

        A change of the batch size is made as by `set_batch`, which explains `loop`.
        """
        resize_verified(self._borrowed(), shapes, loop, verify)
        return self

    def set_dims(self, dims: Mapping[str, Dim]) -> Self:
        """Fix or rename named dimensions, everywhere: `{"batch": 1, "seq": "S"}`."""
        set_dims(self._borrowed(), dims)
        return self

    def set_batch(self, batch: int | str, *, loop: bool = False, verify: Verify = False) -> Self:
        """Give the model another batch size, or with a name make it take any.

        A node that would mix the samples is refused, or with `loop` runs once for each sample.
        """
        with verified(self, verify, batch):
            set_batch(self._borrowed(), batch, loop)
        return self

    def to_float16(
        self,
        keep_io: bool = True,
        keep: Selection = (),
        *,
        feeds: FeedSets | None = None,
        verify: Verify = False,
    ) -> Self:
        """Store and compute in float16 wherever the values' ranges allow, except what is in `keep`.

        With `keep_io` the inputs and outputs stay float32. The ranges come from analysis, and from
        runs on `feeds` (one set or a list) and on the feeds in `verify`.
        """
        measured = measure_ranges(self, feeds, verify)
        with warning_of_noise(self, feeds), verified(self, verify):
            to_float16(self, keep_io, keep, measured)
        return self

    def to_float32(self, keep_io: bool = False, *, verify: Verify = False) -> Self:
        """Store and compute in float32 whatever is float16 or bfloat16.

        With `keep_io` the inputs and outputs keep their types.
        """
        with verified(self, verify):
            to_float32(self, keep_io)
        return self

    def quantize(
        self,
        mode: Mode = "dynamic",
        calibration: Calibration | None = None,
        keep: Selection = (),
        verify: Verify = False,
        *,
        method: Method = "search",
        percentile: float | None = None,
        per_channel: bool = True,
        full_range: bool = False,
        block_size: int = 32,
        min_snr: float = 10.0,
        report: Callable[[QuantizationReport], object] | None = print,
        progress: bool | Tasks = True,
    ) -> Self:
        """Store weights as integers, and compute with them, except in the nodes of `keep`.

        "dynamic" and "static" are 8-bit, and "static" fixes the activations' ranges from
        `calibration`, an iterable of feeds. "int4" stores blocks of 4-bit weights. With `verify`,
        `report` gets a ranking of the nodes by the error that they add, and a result with an
        output under `min_snr` decibels is undone and raises.
        """
        settings = Settings(mode, method, percentile, per_channel, full_range, block_size)
        quantize(self, settings, calibration, keep, verify, min_snr, report, progress)
        return self

    def dequantize(self) -> Self:
        """Turn quantised weights and products back into floats, and stop rounding activations."""
        dequantize(self._borrowed())
        return self

    def to_standard(self, *, verify: Verify = False) -> Self:
        """Turn ONNX Runtime's own operators into standard ones, raising the opset if need be."""
        with verified(self, verify):
            to_standard(self._borrowed())
        return self

    def prune(self) -> Self:
        """Remove the nodes, initializers and functions that no output needs."""
        prune(self._borrowed())
        return self

    def inline_functions(self) -> Self:
        """Replace every call of a local function with its body."""
        inline_functions(self._borrowed())
        return self


def load(
    source: formats.ModelSource, registry: Registry | None = None, *, external_data: bool = True
) -> Model:
    """Read a model from a path, bytes, a binary file or a ModelProto, without judging its graph.

    With `external_data=False` no data file is opened, and only reading a weight in one fails.
    """
    return as_class(formats.load_module(source, registry, external_data), Model)


def parse(text: str, registry: Registry | None = None) -> Model:
    """Read a model written in ONNX text syntax."""
    return as_class(formats.parse_module(text, registry), Model)


def trace(
    function: Callable[..., Any], /, *, opset: OpsetLike | None = None, **inputs: Any
) -> Model:
    """A model of what a function computes with numpy's functions or the builder's methods.

    Each keyword names an input, and gives its type or an array of that type. The outputs are
    "output", or "output_0" and so on, or the keys of a dict that the function returns.
    """
    return Model(trace_graph(function, inputs, opset))


def compose(first: Model, second: Model, connect: edit.Connections | None = None) -> Model:
    """A new model that feeds outputs of `first` to the inputs of `second` that `connect` names."""
    return edit.compose(first, second, connect, upgrade=convert_opset)
