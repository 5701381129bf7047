"""Shares a plan's ops among providers, and puts the shares in an order in which they can run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from graphlib import CycleError, TopologicalSorter

import attrs

from graphkit.errors import GraphError
from graphkit.ir.doors.looking import describe_call
from graphkit.providers.base import Provider
from graphkit.runtime.planning.regions import RegionMaker
from graphkit.runtime.provider_order import OPENCL
from graphkit.runtime.snapshots.program import Op


@attrs.define(eq=False)
class Group:
    """Ops that one provider runs as one."""

    provider: Provider
    ops: list[Op]


def partition(
    maker: RegionMaker, providers: Sequence[Provider], pins: Mapping[str, str], barred: Set[Op]
) -> list[Group]:
    """Offer the ops to each provider in turn, except those `barred` to OpenCL.

    `pins` maps a label to the one provider to ask.
    """
    groups: dict[Op, Group] = {}
    for provider in providers:
        offered = [
            op
            for op in maker.ops
            if op not in groups and pins.get(op.origin, provider.name) == provider.name
        ]
        if barred and provider.name == OPENCL:
            offered = [op for op in offered if op not in barred]
        if offered:
            groups |= _claimed(maker, provider, offered)
        if len(groups) == len(maker.ops):
            break
    for op in maker.ops:
        if op not in groups:
            call = describe_call(op.op_type, [slot and maker.facts[slot] for slot in op.inputs])
            asked = [pins[op.origin]] if op.origin in pins else [p.name for p in providers]
            raise GraphError(
                f"Node {op.label!r}, {call}: none of the providers {asked} can run it."
            )
    return _in_running_order(maker.ops, groups)


def _claimed(maker: RegionMaker, provider: Provider, offered: list[Op]) -> dict[Op, Group]:
    region = maker.region(offered)
    groups: dict[Op, Group] = {}
    for nodes in provider.claim(region.graph) or ():
        if not isinstance(nodes, (list, Iterable)):
            raise GraphError(
                f"Provider {provider.name!r} must claim lists of nodes, not {nodes!r}."
            )
        group = Group(provider, [])
        for node in nodes:
            op = region.ops.get(node)
            if op is None or op in groups:
                raise GraphError(f"Provider {provider.name!r} claimed {node!r} twice or unoffered.")
            group.ops.append(op)
            groups[op] = group
    return groups


def _in_running_order(ops: Sequence[Op], groups: Mapping[Op, Group]) -> list[Group]:
    """Run as much of a group as is ready before turning to another, so that few are split."""
    distinct = list(dict.fromkeys(groups.values()))
    if len(distinct) == 1:
        return [Group(distinct[0].provider, list(ops))]
    position = {op: index for index, op in enumerate(ops)}
    # A unit is what must stay together: an op, or a whole group that is not divisible.
    leaders = {group: min(map(position.__getitem__, group.ops)) for group in distinct}
    unit_of = {
        op: position[op] if groups[op].provider.divisible else leaders[groups[op]] for op in ops
    }
    source = {slot: unit_of[op] for op in ops for slot in op.outputs if slot}
    order: TopologicalSorter[int] = TopologicalSorter()
    for op, unit in unit_of.items():
        order.add(unit, *{source[slot] for slot in op.inputs if slot in source} - {unit})
    try:
        order.prepare()
    except CycleError as cycle:
        stuck = next(groups[ops[u]] for u in cycle.args[1] if not groups[ops[u]].provider.divisible)
        raise GraphError(
            f"Provider {stuck.provider.name!r} claimed {[op.label for op in stuck.ops]} as one "
            "group, but other nodes must run between them."
        ) from None
    ready, ordered = list(order.get_ready()), []
    while ready:
        group = groups[ops[min(ready)]]
        run = [unit for unit in ready if groups[ops[unit]] is group]
        ready = [unit for unit in ready if groups[ops[unit]] is not group]
        for unit in run:  # grows as units become ready
            order.done(unit)
            for follower in order.get_ready():
                (run if groups[ops[follower]] is group else ready).append(follower)
        members = [ops[unit] for unit in run] if group.provider.divisible else group.ops
        ordered.append(Group(group.provider, sorted(members, key=position.__getitem__)))
    return ordered
