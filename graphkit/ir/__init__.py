"""Graphs, nodes, values, functions and modules, with the builder and the undo journal."""

from graphkit.ir.function import Function
from graphkit.ir.graph import Graph
from graphkit.ir.module import Module
from graphkit.ir.node import Node
from graphkit.ir.outlet import Outlet, OutletList

__all__ = ["Function", "Graph", "Module", "Node", "Outlet", "OutletList"]
