"""A session's immutable snapshot of a graph: flat lists, with functions inlined."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, final

from attrs import define, field, frozen

from graphkit.ops import Body, Fact, OpSchema, Trait
from graphkit.types import SparseTensor, Tensor


@final
@frozen(eq=False)
class Slot:
    """A value. Its fact holds for every run, so dimensions may be symbolic."""

    name: str
    fact: Fact


@define(eq=False)
class Op:
    """A node. A graph attribute is a `Program`, whose captures follow the node's own inputs."""

    label: str
    origin: str
    """The label of the model's node that this is, or was inlined from."""
    domain: str
    op_type: str
    schema: OpSchema | None
    attrs: dict[str, Any]
    inputs: Sequence[Slot | None]
    outputs: Sequence[Slot | None]
    has_bodies: bool
    has_provider: bool
    """False if the session's providers never take this operator."""
    reads_only_shape: bool = field(init=False)
    has_dynamic_shape: bool = field(init=False)
    """Whether output shapes are known only once the node has run."""
    has_users_rule: bool = field(init=False)
    """Whether they come from a user's rule, which may be wrong or leave some open."""

    def __attrs_post_init__(self) -> None:
        schema = self.schema
        self.reads_only_shape = schema is not None and Trait.READS_ONLY_SHAPE in schema.traits
        self.has_dynamic_shape = schema is None or Trait.DATA_DEPENDENT_SHAPE in schema.traits
        self.has_users_rule = not (schema is None or schema.is_built_in or self.has_dynamic_shape)


@frozen(eq=False)
class Program(Body):
    """A main graph or a subgraph."""

    inputs: Sequence[Slot]
    defaults: Mapping[Slot, Tensor | SparseTensor]
    """The constant that stands in for an optional input that is not fed."""
    captures: Sequence[Slot]
    ops: Sequence[Op]
    outputs: Sequence[Slot]
    labels_without_ops: Sequence[str]
    """The nodes that leave nothing to run, such as Constant."""


def needed_ops(ops: Sequence[Op], wanted: Iterable[Slot]) -> list[Op]:
    """The ops, still in order, on which some values depend."""
    live: set[Slot | None] = set(wanted)
    needed = []
    for op in reversed(ops):
        if not live.isdisjoint(op.outputs):
            live.update(op.inputs)
            live.discard(None)
            needed.append(op)
    return needed[::-1]


def external_inputs(ops: Sequence[Op]) -> list[Slot]:
    """The values that some ops, in order, read but do not compute, in order of first use."""
    read: dict[Slot, None] = {}
    computed: set[Slot | None] = set()
    for op in ops:
        for slot in op.inputs:
            if slot is not None and slot not in computed:
                read[slot] = None
        computed.update(op.outputs)
    return list(read)
