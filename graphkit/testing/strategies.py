"""Hypothesis strategies for valid random models, and for inputs to them.

```python
@given(models(), st.data())
def test_my_rewrite(model, data):
    inputs = data.draw(feeds(model))
```

This module needs the hypothesis package, which graphkit does not otherwise depend on.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from hypothesis import strategies as st

from graphkit.errors import GraphError
from graphkit.ir import Graph, Module
from graphkit.model import Model
from graphkit.testing._draft import Draft
from graphkit.testing._steps import CONTROL_FLOW_STEPS, FUNCTION_STEPS, STEPS
from graphkit.types import STRING, Array, Dim, TensorType, is_float

__all__ = ["feeds", "models"]

_OLDEST_OPSET = 9
_OPSETS = (22, 9, 10, 11, 12, 13, 15, 17, 18, 20)
_SEEDS = st.integers(0, 2**32 - 1)


def models(
    *,
    opsets: int | Sequence[int] = _OPSETS,
    min_steps: int = 1,
    max_steps: int = 12,
    symbolic: bool = True,
    control_flow: bool = True,
    functions: bool = True,
) -> st.SearchStrategy[Model]:
    """Small valid models of standard operators, with float32 inputs and outputs.

    Each step adds an operator or an idiom of a few nodes, such as a convolution with its batch
    norm or a Reshape to a computed shape. Results are finite and barely moved by rounding, so two
    runtimes can be compared on them. `opsets` are those to choose from, 9 or later. The flags
    allow named dimensions; If, Loop and Scan; and local functions.
    """
    versions = [opsets] if isinstance(opsets, int) else list(opsets)
    if not versions or min(versions) < _OLDEST_OPSET:
        raise GraphError(f"Random models need opsets of {_OLDEST_OPSET} or later, not {opsets}.")
    if not 0 <= min_steps <= max_steps:
        raise GraphError(f"A model cannot have from {min_steps} to {max_steps} steps.")
    steps = [*STEPS, *(CONTROL_FLOW_STEPS if control_flow else ())]
    steps += FUNCTION_STEPS if functions else ()
    dims: list[Dim] = [2, 3, 1, 4, *(("N", "M") if symbolic else ())]
    shapes = st.integers(1, 4).flatmap(lambda rank: st.tuples(*[st.sampled_from(dims)] * rank))

    @st.composite
    def build(draw: st.DrawFn) -> Model:
        graph = Graph("random", opset=draw(st.sampled_from(versions)))
        draft = Draft(
            graph,
            lambda count: draw(st.integers(0, count - 1)),
            np.random.default_rng(draw(_SEEDS)),
            steps,
        )
        for index, shape in enumerate(draw(st.lists(shapes, min_size=1, max_size=3))):
            draft.values.append(graph.input(f"x{index}", np.float32, shape))
        for _ in range(draw(st.integers(min_steps, max_steps))):
            draft.grow()
        _add_outputs(draft)
        return Model(graph)

    return build()


def feeds(model: Module, *, max_size: int = 4) -> st.SearchStrategy[dict[str, Array]]:
    """Arrays for a model's required inputs: normal floats, and zeros and ones of other types.

    Each open dimension gets a size from 1 to `max_size`, and those of one name get the same.
    """
    types: dict[str, TensorType] = {}
    for value in model.graph.inputs:
        if value.initializer is not None:
            continue
        if not isinstance(value.type, TensorType) or value.type.shape is None:
            raise GraphError(f"Input {value.name!r} is {value.type}, not a tensor of known rank.")
        types[value.name] = value.type

    @st.composite
    def build(draw: st.DrawFn) -> dict[str, Array]:
        generator = np.random.default_rng(draw(_SEEDS))
        named: dict[str, int] = {}

        def size(dim: Dim) -> int:
            if isinstance(dim, int):
                return dim
            drawn = draw(st.integers(1, max_size))
            return drawn if dim is None else named.setdefault(dim, drawn)

        return {
            name: _random_array(generator, type_, [size(dim) for dim in type_.shape or ()])
            for name, type_ in types.items()
        }

    return build()


def _add_outputs(draft: Draft) -> None:
    """Most loose ends become outputs and the rest stay dead. Any other value may be one too."""
    *earlier, last = draft.values
    chosen = [value for value in earlier if draft.one_in(8) == value.is_used]
    for index, value in enumerate([*chosen, last]):
        draft.graph.output(value, f"y{index}")


def _random_array(generator: np.random.Generator, type_: TensorType, shape: list[int]) -> Array:
    if is_float(type_.dtype):
        return generator.standard_normal(shape).astype(type_.dtype)
    bits = generator.integers(0, 2, shape)
    return (bits.astype(str) if type_.dtype == STRING else bits).astype(type_.dtype)
