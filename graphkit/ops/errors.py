"""The error of checks that rules and kernels share."""

from graphkit.errors import GraphError


class OperandError(GraphError, ValueError):
    """A bad input or attribute: a GraphError to a rule's caller, and a ValueError to a kernel's."""
