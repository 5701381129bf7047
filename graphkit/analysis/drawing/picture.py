"""`draw`: from a model to DOT, and from there to a file or a notebook."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import attrs

from graphkit.analysis.drawing import folding
from graphkit.analysis.drawing.colouring import (
    colour_by_change,
    colour_by_family,
    colour_by_provider,
)
from graphkit.analysis.drawing.dot import scene_to_dot
from graphkit.analysis.drawing.scene import Box, Scene
from graphkit.analysis.summary import summarize
from graphkit.edit.patch import with_nested
from graphkit.edit.values import defined_values
from graphkit.errors import GraphError, expect_integer, suggest
from graphkit.formats.external.staging import write_whole
from graphkit.ir import Module, Node, Outlet
from graphkit.ir.doors import looking
from graphkit.passes.conversions import whole_model
from graphkit.runtime import Engine

_SOURCE_FORMATS = ("dot", "gv")
_IMAGE_FORMATS = ("svg", "png", "pdf")
_MAX_NOTEBOOK_NODES = 60
_WITHOUT_GRAPHVIZ = "A .dot file can be written without it."


@attrs.frozen(repr=False)
class Drawing:
    """A picture of a model, which a notebook displays."""

    dot: str
    """The source, in Graphviz's DOT language."""

    def render(self, format: str = "svg") -> bytes:
        """The picture as "svg", "png" or "pdf", which need Graphviz, or as "dot"."""
        if format in _SOURCE_FORMATS:
            return self.dot.encode()
        if format not in _IMAGE_FORMATS:
            raise GraphError(f"A picture is .svg, .png, .pdf or .dot, not {'.' + str(format)!r}.")
        try:
            import graphviz  # type: ignore[import-untyped]
        except ImportError:
            raise GraphError(
                'Drawing needs the graphviz package: pip install "graphkit-onnx[draw]". '
                + _WITHOUT_GRAPHVIZ
            ) from None
        try:
            return bytes(graphviz.pipe("dot", format, self.dot.encode(), quiet=True))
        except (graphviz.ExecutableNotFound, OSError):
            raise GraphError(
                "Drawing needs Graphviz's `dot` program on the PATH: `apt install graphviz`, "
                f"`brew install graphviz` or `winget install graphviz`. {_WITHOUT_GRAPHVIZ}"
            ) from None
        except graphviz.CalledProcessError as error:
            complaint = " ".join(error.stderr.decode(errors="replace").split())[:300]
            raise GraphError(
                f"Graphviz failed with status {error.returncode}. {complaint}"
            ) from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture in the format that the suffix names, replacing any old file whole."""
        if not isinstance(path, str | os.PathLike):
            raise GraphError(f"A picture is saved to a path, not to {type(path).__name__}.")
        data = self.render(Path(path).suffix.lower().removeprefix("."))
        write_whole(Path(path), lambda file: file.write(data))

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        try:
            return {"image/svg+xml": self.render().decode()}
        except GraphError as error:
            return {"text/plain": str(error)}

    def __repr__(self) -> str:
        return f"Drawing({len(self.dot.splitlines())} lines of DOT)"


def draw(
    module: Module,
    path: str | os.PathLike[str] | None = None,
    *,
    placement: Engine | Mapping[str, str] | None = None,
    diff: Module | None = None,
    around: str | Node | Outlet | None = None,
    radius: int = 2,
    scope: str | None = None,
    depth: int | None = None,
    fold: bool = True,
) -> Drawing:
    """A picture of the model, also written to `path` if that is given: .svg, .png, .pdf or .dot.

    `placement`, a session that has run or its `placement`, colours nodes by provider; `diff`, an
    earlier model, colours what changed since. `around` names a node or value, and keeps only what
    is within `radius` steps before or after it.

    A model that is too big to take in is folded to its scopes, unless `fold` is False. `scope`
    keeps one of them, and `depth` says how many levels to show.
    """
    if placement is not None and diff is not None:
        raise GraphError("A picture is coloured by placement or by diff, not by both.")
    if not isinstance(placement, Engine | Mapping | None):
        raise GraphError(f"placement is a session or a dict, not {type(placement).__name__}.")
    if not isinstance(radius, int) or radius < 0:
        raise GraphError(f"radius is a number of steps, not {radius!r}.")
    if depth is not None:
        depth = expect_integer(depth, "depth is a number of levels, from 1", 1)
    if depth is not None and (around is not None or not fold):
        raise GraphError(
            "depth= says how far to fold, so it goes with neither around nor fold=False."
        )
    if around is not None and scope is not None:
        raise GraphError("A picture is of a scope or of what is around a node, not of both.")
    # Names are resolved in a copy, which has the same labels, so that drawing changes nothing.
    module = module.copy()
    with contextlib.suppress(GraphError):
        whole_model.settle(module)
    scene = Scene(module.graph)
    if placement is not None:
        colour_by_provider(
            scene, placement.placement if isinstance(placement, Engine) else placement
        )
    ghosts = {} if diff is None else colour_by_change(scene, diff, module)
    if around is not None:
        centre = _centre(scene, ghosts, around)
        for box in centre:
            box.is_focus = True
        scene.narrow(centre, radius)
        scene.name_weights()
    else:
        _reduce(scene, ghosts, scope, depth, fold)
    if placement is None and diff is None:
        colour_by_family(scene)
    is_bounded = fold and around is None and depth is None
    drawing = Drawing(scene_to_dot(scene, folding.MAX_PIXELS if is_bounded else None))
    if path is not None:
        drawing.save(path)
    return drawing


def notebook_bundle(module: Module) -> dict[str, str]:
    """For `_repr_mimebundle_`: a picture of a small model, or else its summary. It never raises."""
    bundle: dict[str, str] = {}
    with contextlib.suppress(Exception):
        bundle["text/plain"] = repr(module)
        if sum(len(graph.nodes) for graph in module.graph.all_graphs()) <= _MAX_NOTEBOOK_NODES:
            return bundle | {"image/svg+xml": draw(module).render().decode()}
    with contextlib.suppress(Exception):
        bundle["text/html"] = summarize(module)._repr_html_()
    return bundle


def _reduce(
    scene: Scene, ghosts: Iterable[Node], scope: str | None, depth: int | None, fold: bool
) -> None:
    """Crop a scene to a scope, and fold it if it is too big or a depth is given."""
    is_whole = scope is None and depth is None
    if is_whole and (not fold or folding.fits(scene.boxes, scene.arrows)):
        return
    nodes = [*scene.main.all_nodes(), *ghosts]
    chosen = None if scope is None else set(with_nested(looking.require_scope(nodes, scope)))
    scene.name_weights()
    if fold:
        folding.hide_arithmetic(scene, chosen)
    if chosen is not None:
        scene.crop(chosen)
    if fold and (depth is not None or is_whole or not folding.fits(scene.boxes, scene.arrows)):
        folding.fold(scene, depth)


def _centre(scene: Scene, ghosts: Mapping[Node, Box], around: str | Node | Outlet) -> list[Box]:
    """The boxes that stand for a node or value; for a constant, those of its readers."""
    graphs = reversed(list(scene.main.all_graphs()))
    values = {value.name: value for graph in graphs for value in defined_values(graph)}
    nodes = {node.label: node for node in (*ghosts, *scene.main.all_nodes())}
    named: dict[str, Node | Outlet] = {**values, **nodes}
    if isinstance(around, Outlet):
        named, name = {**values}, around.name
    else:
        name = around.label if isinstance(around, Node) else str(around)
    if name not in named:
        raise GraphError(f"The model has no node or value named {name!r}.{suggest(name, named)}")
    found, boxes = named[name], {**ghosts, **scene.nodes}
    if isinstance(found, Node) and found in boxes:
        return [boxes[found]]
    value = found.outputs[0] if isinstance(found, Node) else found
    if (value.initializer or value.tensor) and value.consumers:
        return [boxes[reader] for reader in value.consumers]
    return [scene.source(value)]
