"""What the body of an operator is written with.

A body is builder code that spells an operator out in standard ones. Sessions run it where there is
no kernel, on any provider, and `to_standard` puts it in the node's place. It is called as a kernel
is, but with outlets: the inputs by position, None for an omitted one, the attributes by keyword,
and `num_outputs` if it takes that. A constant input has its `.value`. It returns one outlet, or a
tuple for several. It raises OpsetTooOldError if the graph's opset lacks what it needs, as the
builder does, and GraphError, naming the attribute or input, for a form that it does not cover.
"""

from __future__ import annotations

from typing import Any, TypeAlias

Value: TypeAlias = Any
"""An `Outlet`, which is defined above this package."""

FLOATS = ("float16", "bfloat16", "float", "double")
