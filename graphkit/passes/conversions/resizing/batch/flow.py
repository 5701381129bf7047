"""Accepts a node that the batch reaches only if its operator's record keeps the samples apart."""

from __future__ import annotations

from collections.abc import Callable

import attrs

from graphkit.edit.values import results_of
from graphkit.ir import Node, Outlet
from graphkit.ops import POOLED, UNREAD, Axes, Trait, has_trait
from graphkit.passes.conversions.resizing.batch import cuts, indices
from graphkit.passes.conversions.resizing.batch.reshapes import follow_reshape
from graphkit.passes.conversions.resizing.batch.samples import Samples, SampleWalk
from graphkit.types import dims

_REPAIRS: dict[str, Callable[[SampleWalk, Node], bool]] = {**cuts.REPAIRS, **indices.REPAIRS}
"""For operators that work along the batch axis. Each says whether it has dealt with the node."""
_SIZE_LISTS = {"AffineGrid": "size", "Resize": "sizes"}
"""The arguments that spell out a result's shape."""


class BatchWalk(SampleWalk):
    """Follows a batch through a model."""

    is_strict = False
    """Whether to refuse what would otherwise get a warning."""

    def visit(self, node: Node) -> None:
        """Repair a node, and note where its outputs hold the samples."""
        holders = [value for value in node.inputs if self.marks_of(value)]
        if has_trait(node.schema, Trait.READS_ONLY_SHAPE) or not holders:
            self._without_samples(node)
        elif has_trait(node.schema, Trait.RESHAPES) and holders == [node.inputs[0]]:
            if not follow_reshape(self, node):
                self._guess(node, holders[0], "has a shape that is not known")
        elif node.is_op(*_REPAIRS) and _REPAIRS[node.op_type](self, node):
            pass
        elif (axes := self.axes(node)) is not None:
            self._by_axes(node, axes)
        elif node.schema is not None and not all(map(self.has_rank, holders)):
            self._guess(node, holders[0], "reads a value whose shape is not known")
        elif node.schema is None or not node.schema.is_standard:
            self._guess(node, holders[0], "is not known to keep the samples of a batch apart")
        else:
            raise self.refusal(node, "it is not known to keep the samples apart")

    def caution(self, node: Node, reason: str) -> None:
        """Warn of a node. `reason` completes a sentence that starts with it."""
        if self.is_strict:
            raise self.refusal(node, f"it {reason}")
        self.warnings.append((node, reason))

    def _without_samples(self, node: Node) -> None:
        """A node that reads only sizes, pooled values and what is the same for every sample."""
        outputs = results_of(node)
        is_reader = has_trait(node.schema, Trait.READS_ONLY_SHAPE)
        if node.subgraphs:
            self.caution(node, "runs a graph in a way that is not known")
        if not is_reader and any(value in self.pooled for value in node.inputs):
            self._pool(outputs)
        elif is_reader or any(map(self.is_size, node.inputs)):
            facts = [
                f
                for v, f in zip(node.outputs, self.infer(node, self.named), strict=True)
                if v is not None
            ]
            if all(
                fact.computed is not None and fact.shape == self.old(v).shape
                for v, fact in zip(outputs, facts, strict=True)
            ):
                for value, fact in zip(outputs, facts, strict=True):
                    if any(map(self.follows_batch, fact.computed or ())):
                        self.new[value] = fact
            elif is_reader:
                # Its input's rank is unknown, which has had a warning.
                self._pool(outputs)
            elif not (
                cuts.follow_filling(self, node, facts[0]) or indices.follow_range(self, node)
            ):
                self.before_body(node)

    def _pool(self, outputs: list[Outlet]) -> None:
        for value in outputs:
            self.note(value, {}, {})
            self.pooled.add(value)

    def _guess(self, node: Node, holder: Outlet, reason: str) -> None:
        """Warn, and go on as if the batch stayed where it was, or else came first."""
        ((axis, samples),) = self.marks[holder].items()
        is_plain = has_trait(node.schema, Trait.ELEMENTWISE) and len(node.inputs) == 1
        if not is_plain and not (samples.is_guess and node.schema is not None):
            self.caution(node, f"{reason}, so check the result with verify=True")
        size = dict(enumerate(self.old_shape(holder))).get(axis, self.batch)
        for value in node.outputs:
            if value is None:
                continue
            shape = self.old_shape(value)
            fits = [
                at for at in (axis, *range(len(shape))) if shape[at : at + 1] in ((size,), (None,))
            ]
            if fits or not self.has_rank(value):
                guess = Samples(samples.outer, is_guess=samples.is_guess or not is_plain)
                self.place(value, fits[0] if fits else axis * is_plain, guess)
            else:
                self._pool([value])

    def _by_axes(self, node: Node, axes: Axes) -> None:
        held = [
            (index, *where)
            for index, value in enumerate(node.inputs)
            if (where := self.where(value)) and axes.inputs[index][where[0]] != UNREAD
        ]
        if not held:
            self._pool_if_empty(node)
            return
        used = [at for at, v in enumerate(node.outputs) if v is not None and (v.is_used or at == 0)]
        kept = set.intersection(
            *({role for role in axes.outputs[at] if role[0].isalpha()} for at in used)
        )
        roles = [axes.inputs[index][axis].lower() for index, axis, _ in held]
        if POOLED in roles and not any(samples.squeezed_by for _, _, samples in held):
            self._pool_samples(node, axes, held[roles.index(POOLED)])
            return
        # An axis that is still the batch's own leads, and then the longest, since 1 can stretch.
        own = kept & {role for role, h in zip(roles, held, strict=True) if not h[2].squeezed_by}
        ranks = [
            (role in own, self.old_shape(node.inputs[index])[axis] != 1)
            for role, (index, axis, _) in zip(roles, held, strict=True)
        ]
        index, axis, samples = held[ranks.index(max(ranks))]
        if axes.inputs[index][axis].lower() not in kept:
            axis, samples = self._elsewhere(node, index, axes, kept), Samples()
            self.spread(node, index, axis, 1, samples)
        elif (shared := self._shared_axis(node, axes, kept, index, axis)) is not None:
            axis, samples = shared, Samples()
            self.spread(node, index, axis, self.old_shape(node.inputs[index])[axis], samples)
        label, leader = axes.inputs[index][axis].lower(), node.inputs[index]
        step = indices.step_after(self, node)
        if step is None:
            self.caution(
                node, "reads the numbers of the samples, so their order affects the results"
            )
        size = self._widest(node, axes, label, self.old_shape(leader)[axis])
        self._line_up_all(node, axes, label, size, samples)
        for value, output_roles in zip(node.outputs, axes.outputs, strict=True):
            if value is not None and label in output_roles:
                self.place(value, output_roles.index(label), attrs.evolve(samples, step=step or ()))
        self._repair_sizes(node)

    def _pool_if_empty(self, node: Node) -> None:
        if any(value in self.pooled for value in node.inputs):
            self._pool(results_of(node))

    def _widest(
        self, node: Node, axes: Axes, label: str, size: int | str | None
    ) -> int | str | None:
        """The size that the axes with a label broadcast to."""
        for value, roles in zip(node.inputs, axes.inputs, strict=True):
            for axis, role in enumerate(roles):
                if size == 1 and role.lower() == label:
                    size = self.old_shape(value)[axis]
        return size

    def _line_up_all(
        self, node: Node, axes: Axes, label: str, size: int | str | None, samples: Samples
    ) -> None:
        for index, roles in enumerate(axes.inputs):
            value = node.input(index)
            places = [axis for axis, role in enumerate(roles) if role.lower() == label]
            if value is None or UNREAD in roles:
                continue
            if len(places) > 1:
                raise self.refusal(node, "it combines each sample with the others")
            if places:
                own = self.old_shape(value)[places[0]]
                if roles[places[0]] == label and dims.unequal(own, size):
                    raise self.refusal(node, "it picks fixed positions from the batch axis")
                if self.is_size(value):
                    self.pin(node, index)
                self.spread(
                    node, index, places[0], size, Samples(samples.outer), roles[places[0]] != label
                )
            elif self.marks_of(value):
                self._lift(node, index, axes, label, size, samples)

    def _lift(
        self,
        node: Node,
        index: int,
        axes: Axes,
        label: str,
        size: int | str | None,
        samples: Samples,
    ) -> None:
        """Give an input the leading axes that broadcasting would, if the batch belongs in one."""
        value, roles = node.inputs[index], axes.inputs[index]
        ((axis, held),), shape = self.marks[value].items(), self.old_shape(value)
        longest = next(each for each in axes.inputs if label in map(str.lower, each))
        count = len(longest) - [role.lower() for role in longest].index(label) - len(roles)
        if count < 1 or longest[-len(roles) :] != roles or len(label) < 2 or None in shape:
            raise self.refusal(node, "it combines each sample with the others")
        patch = self.patch(node)
        lifted = patch.add("Reshape", value, self.vector(patch, [*[1] * count, *self.shape(value)]))
        self.place(self.set_input(node, index, lifted), axis + count, held)
        self.spread(node, index, 0, size, Samples(samples.outer))

    def _elsewhere(self, node: Node, index: int, axes: Axes, kept: set[str]) -> int:
        """Another axis of size 1 where a batch of 1 may as well lie, and which the node keeps."""
        value = node.inputs[index]
        for axis, role in enumerate(axes.inputs[index]):
            if (
                role.lower() in kept
                and self.old_shape(value)[axis] == 1
                and self.can_move(value, axis)
            ):
                return axis
        ((_, samples),) = self.marks[value].items()
        if samples.squeezed_by is not None:
            raise self.refusal(
                samples.squeezed_by, f"it removes the batch axis, which node {node.label!r} needs"
            )
        raise self.refusal(node, "it works along the batch axis")

    def _shared_axis(
        self, node: Node, axes: Axes, kept: set[str], index: int, axis: int
    ) -> int | None:
        """For a batch of 1 on an axis that another input lacks: one that all have, as of heads."""
        holders = [
            (value, [role.lower() for role in roles])
            for value, roles in zip(node.inputs, axes.inputs, strict=True)
            if self.marks_of(value)
        ]
        labels, sizes = list(map(str.lower, axes.inputs[index])), self.old_shape(node.inputs[index])
        if sizes[axis] == 1 or all(labels[axis] in roles for _, roles in holders):
            return None
        for at, label in enumerate(labels):
            if label in kept and all(
                label in roles
                and self.old_shape(value)[roles.index(label)] == sizes[at]
                and self.can_move(value, roles.index(label))
                for value, roles in holders
            ):
                return at
        return None

    def _pool_samples(self, node: Node, axes: Axes, held: tuple[int, int, Samples]) -> None:
        self.caution(
            node,
            "works along the batch axis, so the samples will affect each other's results",
        )
        for value, roles in zip(node.outputs, axes.outputs, strict=True):
            if value is not None and roles[held[1] : held[1] + 1] == (POOLED,):
                self.place(value, held[1], held[2])
            elif value is not None:
                self._pool([value])

    def _repair_sizes(self, node: Node) -> None:
        """Make a list of the result's sizes follow the batch, and pin every other size."""
        name = _SIZE_LISTS.get(node.op_type, "")
        index = node.schema.positions.get(name) if node.schema else None
        given = None if index is None else node.input(index)
        if given is None or self.old_shape(given) == (0,):
            self.before_body(node)
            return
        result = node.outputs[0]
        ((axis, _),), rank = self.marks[result].items(), len(self.shape(result))
        listed = [each % rank for each in node.attrs.get("axes", range(rank))]
        entries = self.listed(node, name) or [None] * len(listed)
        if axis in listed:
            source = node.inputs[0]
            entries[listed.index(axis)] = self.shape(source)[next(iter(self.marks[source]))]
        cuts.settle_list(self, node, name, entries)


def check_output(walk: BatchWalk, value: Outlet) -> None:
    """Refuse or warn unless a model's output is its samples' results, one after another."""
    node, where = value.producer, walk.where(value)
    if node is None:
        return
    if where is None:
        if walk.is_size(value):
            walk.caution(node, f"gives the output {value.name!r}, which holds the batch size")
        return
    samples = where[1]
    if samples.squeezed_by is not None:
        raise walk.refusal(samples.squeezed_by, f"it removes the batch axis from {value.name!r}")
    if samples.step:
        walk.caution(node, f"gives the output {value.name!r}, which counts through the batch")
    elif not dims.equal(samples.outer, 1):
        walk.caution(node, f"gives the output {value.name!r}, whose samples are interleaved")
