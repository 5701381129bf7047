"""Colours a scene by operator family, by provider, or by how it differs from another model."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

from graphkit.analysis.diff.difference import Difference, diff
from graphkit.analysis.drawing.families import FAMILIES, family_of
from graphkit.analysis.drawing.scene import Arrow, Box, Scene, computed_inputs, node_box
from graphkit.edit.values import defined_values
from graphkit.errors import GraphError
from graphkit.ir import Function, Module, Node, Outlet
from graphkit.ir.doors.editing import root_of
from graphkit.passes.conversions import whole_model

_PROVIDERS = {"opencl": "#b7e4c7", "numpy": "#bcd9f5", "reference": "#ffd6a5", "plan": "#e3e3e3"}
_OTHER_PROVIDERS = ("#dcc9f2", "#fff3a3", "#f9c6dd", "#b5ecec")
_CHANGES = {"added": "#b7e4c7", "changed": "#ffe69c", "removed": "#f8c4c4"}


def colour_by_family(scene: Scene) -> None:
    """Fill each node with the colour of its operator's family."""
    scene.legend.update(FAMILIES)
    for box in scene.boxes:
        if box.node is not None:
            box.fill = FAMILIES[family_of(box.node)]


def colour_by_provider(scene: Scene, placement: Mapping[str, str]) -> None:
    """Fill each node with the colour of the provider that `placement` gives for its label."""
    if not placement:
        raise GraphError("The placement is empty. Run the session once before drawing it.")
    if not any(node.label in placement for node in scene.main.all_nodes()):
        raise GraphError("The placement names no node of this model.")
    spare = itertools.cycle(_OTHER_PROVIDERS)
    for provider in sorted(set(placement.values())):
        scene.legend[provider] = _PROVIDERS.get(provider) or next(spare)
    for node, box in scene.nodes.items():
        if node.label in placement:
            box.fill = scene.legend[placement[node.label]]


def colour_by_change(scene: Scene, before: Module, after: Module) -> dict[Node, Box]:
    """Mark what is new or changed since `before`, and return the ghosts added for what is gone."""
    difference = diff(before, after)
    scene.legend.update(_CHANGES)
    changed = [*(new for _, new in difference.changed), *_changed_calls(difference, after)]
    for state, nodes in (("changed", changed), ("added", difference.added)):
        for node in nodes:
            # A Constant has no box of its own, so its readers stand for it.
            readers = [r for value in node.outputs if value is not None for r in value.consumers]
            if node in scene.nodes:
                scene.nodes[node].fill = _CHANGES[state]
            elif node.is_op("Constant"):
                for box in (scene.nodes[reader] for reader in readers if reader in scene.nodes):
                    box.fill = box.fill or _CHANGES["changed"]
    _mark_interface(scene, before)
    ghosts = _add_ghosts(scene, difference)
    for box in scene.boxes:
        box.is_marked = box.fill is not None
    return ghosts


def _changed_calls(difference: Difference, after: Module) -> list[Node]:
    """The calls of functions that changed, themselves or in what they call."""
    nodes = [node for change in difference for node in (change.before, change.after) if node]
    keys = {root.key for root in map(root_of, nodes) if isinstance(root, Function)}
    found = []
    for function, calls in reversed(whole_model.calls_by_function(after).items()):
        if function.key in keys:
            found += calls
            keys |= {root.key for root in map(root_of, calls) if isinstance(root, Function)}
    return found


def _mark_interface(scene: Scene, before: Module) -> None:
    inputs = {v: scene.source(v) for v in scene.main.inputs if v.initializer is None}
    outputs = {value: scene.outputs[value] for value in scene.main.outputs}
    for old, boxes in ((before.graph.inputs, inputs), (before.graph.outputs, outputs)):
        types = {value.name: value.type for value in old}
        for value, box in boxes.items():
            if value.name not in types:
                box.fill = _CHANGES["added"]
            elif types[value.name] != value.type:
                box.fill = _CHANGES["changed"]


def _add_ghosts(scene: Scene, difference: Difference) -> dict[Node, Box]:
    graphs = list(scene.main.all_graphs())
    values = {value.name: value for graph in graphs for value in defined_values(graph)}
    partners = dict(difference.changed)
    homes = {old.graph: new.graph for old, new in partners.items()}
    ghosts: dict[Node, Box] = {}
    for node in difference.removed:
        if not node.is_op("Constant") and not isinstance(root_of(node), Function):
            ghosts[node] = box = scene.add(node_box(node, homes.get(node.graph, scene.main)))
            box.fill, box.is_ghost = _CHANGES["removed"], True

    def source(value: Outlet) -> Box | None:
        if value.producer in ghosts:
            return ghosts[value.producer]
        if value.producer in partners:
            return scene.nodes.get(partners[value.producer])
        return scene.source(values[value.name]) if value.name in values else None

    for node, box in ghosts.items():
        scene.arrows += [Arrow(tail, box) for tail in map(source, computed_inputs(node)) if tail]
        for value in (value for value in node.outputs if value is not None):
            heads = [scene.nodes.get(partners[r]) for r in value.consumers if r in partners]
            if value.is_output and value.name in values:
                heads.append(scene.outputs.get(values[value.name]))
            scene.arrows += [Arrow(box, head) for head in heads if head]
    return ghosts
