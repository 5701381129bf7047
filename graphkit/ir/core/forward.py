"""The classes of the upper floors, for the annotations of the lower ones.

This is the one module that names a floor above its own. At run time it imports nothing, and its
names stand for `Any`, so they cannot be called or given to `isinstance`.
"""

from typing import TYPE_CHECKING, Any

__all__ = ["Function", "Graph", "Node", "OpBuilder", "Outlet"]

if TYPE_CHECKING:
    from graphkit.ir.building.builder import OpBuilder
    from graphkit.ir.function import Function
    from graphkit.ir.graph import Graph
    from graphkit.ir.node import Node
    from graphkit.ir.outlet import Outlet
else:
    Function = Graph = Node = OpBuilder = Outlet = Any
