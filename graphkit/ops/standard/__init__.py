"""The operators of the standard domain, a family to a file."""

from graphkit.ops.standard import (  # noqa: F401  (importing defines the operators)
    activations,
    casts,
    containers,
    control_flow,
    elementwise,
    gathers,
    generators,
    layout,
    linalg,
    ngrams,
    nn,
    padding,
    random,
    reductions,
    scatters,
    search,
    shapes,
    slicing,
    softmax,
    strings,
)
