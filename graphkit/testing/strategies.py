"""Hypothesis strategies for valid random models, and for inputs to them.

```python
@given(models(), st.data())
def test_my_rewrite(model, data):
    inputs = data.draw(feeds(model))
```

This module needs the hypothesis package, which graphkit does not otherwise depend on.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st

from graphkit.errors import GraphError
from graphkit.ir import Graph, Module
from graphkit.ir.matching import Pattern
from graphkit.model import Model
from graphkit.testing._random import recipes
from graphkit.testing._random.draft import Draft
from graphkit.types import STRING, Array, Dim, TensorType, is_float

__all__ = ["feeds", "models"]

_SEEDS = st.integers(0, 2**32 - 1)


def models(
    *,
    opsets: int | Sequence[int] = recipes.OPSETS,
    min_steps: int = 1,
    max_steps: int = 12,
    symbolic: bool = True,
    control_flow: bool = True,
    functions: bool = True,
    ops: Iterable[str] | None = None,
    containing: Callable[..., Any] | None = None,
    near_misses: bool = True,
    arguments: Mapping[str, Sequence[Any]] | None = None,
) -> st.SearchStrategy[Model]:
    """Small valid models of standard operators, with float32 inputs and outputs.

    Each step adds an operator or an idiom of a few nodes, such as a convolution with its batch
    norm or a Reshape to a computed shape. Results are finite and barely moved by rounding, so two
    runtimes can be compared on them. `opsets` are those to choose from, 9 or later. The flags
    allow named dimensions; If, Loop and Scan; and local functions.

    With `ops`, each step is one node of these operators. `containing` is a pattern, as for
    `Model.rewrite`, that every model holds: with varied attributes, shapes and types, with inner
    values that are read or returned too, and in subgraphs. With `near_misses`, about one model in
    four holds nearly the pattern instead. `arguments` lists types or values for those of its
    arguments that cannot be guessed. Such models may have other types, and may give NaN.
    """
    versions = recipes.checked_opsets(opsets)
    if not 0 <= min_steps <= max_steps:
        raise GraphError(f"A model cannot have from {min_steps} to {max_steps} steps.")
    ops = [ops] if isinstance(ops, str) else None if ops is None else list(ops)
    steps = recipes.steps_for(ops, control_flow, functions)
    recipes.check_buildable(ops or (), versions)
    pattern = None if containing is None else Pattern(containing)
    choices = recipes.checked_choices(pattern, arguments)
    if ops is not None or pattern is not None:
        recipe = recipes.Recipe(
            versions,
            steps,
            pattern,
            choices,
            symbolic,
            control_flow,
            has_constant_nodes=ops is None,
        )

        # Guesses are retried until they fit, which hypothesis could not shrink one by one.
        def aimed(seed: int, count: int) -> Model:
            return recipe.model(seed, count, is_miss=near_misses and seed % 4 == 3)[0]

        return st.builds(aimed, _SEEDS, st.integers(min_steps, max_steps))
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
        recipes.add_outputs(draft)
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


def _random_array(generator: np.random.Generator, type_: TensorType, shape: list[int]) -> Array:
    if is_float(type_.dtype):
        return generator.standard_normal(shape).astype(type_.dtype)
    bits = generator.integers(0, 2, shape)
    return (bits.astype(str) if type_.dtype == STRING else bits).astype(type_.dtype)
