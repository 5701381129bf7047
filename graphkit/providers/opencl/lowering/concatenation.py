"""Where each part of a Concat lies, and which Concats keep growing, as in DenseNet."""

from __future__ import annotations

from collections.abc import Iterable

import attrs

from graphkit.ir import Node, Outlet
from graphkit.providers.opencl.lowering.nodes import given_inputs, output_of, shape_of
from graphkit.types.tracing import present_value


def axis_of(concat: Node) -> int:
    """The axis that a Concat joins, counted from the front."""
    return int(concat.attrs["axis"]) % len(shape_of(output_of(concat)))


@attrs.define
class _Prefix:
    """Some first inputs, the shortest Concat that goes on from them, and the longer prefixes."""

    shortest: Node | None = None
    longer: dict[Outlet, _Prefix] = attrs.Factory(dict)


class Concatenations:
    """A region's Concats, indexed once, so that no question costs more in a wider graph."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._starts: dict[tuple[Node, Outlet], int] = {}
        self._by_axis: dict[int, _Prefix] = {}
        self._all_inputs: dict[Node, _Prefix] = {}
        concats = [node for node in nodes if node.is_op("Concat")]
        for concat in sorted(concats, key=_length):
            self._add(concat)

    def _add(self, concat: Node) -> None:
        axis, start = axis_of(concat), 0
        prefix = self._by_axis.setdefault(axis, _Prefix())
        for part in given_inputs(concat):
            self._starts.setdefault((concat, part), start)
            start += 0 if 0 in shape_of(part) else shape_of(part)[axis]
            if prefix.shortest is None and not output_of(concat).is_output:
                prefix.shortest = concat
            prefix = prefix.longer.setdefault(part, _Prefix())
        self._all_inputs[concat] = prefix

    def start_of(self, part: Outlet, concat: Node) -> int:
        """Where an input first lies along the Concat's axis."""
        return self._starts[concat, part]

    def extension_of(self, concat: Node) -> Node | None:
        """The shortest Concat that goes on from this one's result, or from its inputs."""
        joined = output_of(concat)
        if joined.is_output:
            return None
        from_result = self._by_axis[axis_of(concat)].longer.get(joined, _Prefix())
        found = [from_result.shortest, self._all_inputs[concat].shortest]
        return min((node for node in found if node is not None), key=_length, default=None)


def _length(concat: Node) -> int:
    # Any Concat that goes on from another will do, so other shapes may keep this order.
    return present_value(shape_of(output_of(concat))[axis_of(concat)])
