"""What the providers that run one Python function for each node have in common."""

from __future__ import annotations

import time
from abc import abstractmethod
from collections.abc import Callable, Sequence

import attrs
import numpy as np

from graphkit.ir import Graph, Node, Outlet
from graphkit.providers.base import Executable, Provider, RunContext, Value, blame
from graphkit.providers.control_flow import compile_control_flow, is_control_flow
from graphkit.types import Tensor

NodeFunction = Callable[..., Sequence[Value]]


class HostProvider(Provider):
    """Takes every node that it knows, and runs them one at a time in host memory."""

    divisible = True

    @abstractmethod
    def bind(self, node: Node) -> NodeFunction:
        """A function from a node's inputs to its outputs."""

    def claim(self, graph: Graph) -> list[list[Node]]:
        plain: list[Node] = []
        groups = [plain]
        for node in filter(self.knows, graph.nodes):
            if is_control_flow(node):
                groups.append([node])
            else:
                plain.append(node)
        return groups

    def compile(self, region: Graph) -> Executable:
        if is_control_flow(region.nodes[0]):
            return compile_control_flow(region)
        return _Interpreter(self, region)


@attrs.frozen
class _Instruction:
    label: str
    op_type: str
    function: NodeFunction
    inputs: list[int]
    outputs: list[int]
    dead: list[int]
    """Registers to clear afterwards, so that memory is freed as early as it can be."""


class _Interpreter(Executable):
    def __init__(self, provider: HostProvider, region: Graph) -> None:
        self._provider_name = provider.name
        # The inputs come first, then a register that is always None, then one for unread results.
        registers: dict[Outlet | None, int] = {value: i for i, value in enumerate(region.inputs)}
        registers[None] = len(registers)
        discard = len(registers)
        self._initial: list[Value] = [None] * (discard + 1)

        def register(value: Outlet | None) -> int:
            if value is not None and value not in registers:
                registers[value] = len(self._initial)
                tensor = value.initializer
                self._initial.append(tensor.numpy() if isinstance(tensor, Tensor) else tensor)
            return registers[value]

        self._instructions = []
        read = {node: list(node.inputs) for node in region.nodes}
        last_reader = {value: node for node, values in read.items() for value in values}
        for node, values in read.items():
            inputs = list(map(register, values))
            outputs = [
                register(v) if v is not None and v.is_used else discard for v in node.outputs
            ]
            dead = [
                registers[value]
                for value in values
                if value is not None and last_reader[value] is node and not value.is_output
            ]
            try:
                function = provider.bind(node)
            except Exception as error:
                raise blame(node.label, node.op_type, error) from error
            self._instructions.append(
                _Instruction(node.label, node.op_type, function, inputs, outputs, dead)
            )
        self._results = [registers[value] for value in region.outputs]

    def run(self, inputs: Sequence[Value], context: RunContext) -> list[Value]:
        registers = [*inputs, *self._initial[len(inputs) :]]
        recorder = context.recorder
        with np.errstate(all="ignore"):
            for step in self._instructions:
                context.raise_if_cancelled()
                start = 0 if recorder is None else time.perf_counter_ns()
                try:
                    results = step.function(*[registers[index] for index in step.inputs])
                    for index, result in zip(step.outputs, results, strict=True):
                        registers[index] = result
                except Exception as error:  # kernels, a user's among them, may raise anything
                    raise blame(step.label, step.op_type, error) from error
                for index in step.dead:
                    registers[index] = None
                if recorder is not None:
                    where = {"op_type": step.op_type, "provider": self._provider_name}
                    elapsed = time.perf_counter_ns() - start
                    recorder.record("kernel", step.label, start, elapsed, **where)
        return [registers[index] for index in self._results]
