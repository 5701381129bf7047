"""The operators and methods of `Outlet`, which mean the same in every opset."""

from graphkit.ir.fluent.arithmetic import Arithmetic
from graphkit.ir.fluent.attention import Attention
from graphkit.ir.fluent.bitwise import Bitwise
from graphkit.ir.fluent.by_name import ByName
from graphkit.ir.fluent.comparison import Comparison
from graphkit.ir.fluent.convolution import Convolution
from graphkit.ir.fluent.indexing import Indexing
from graphkit.ir.fluent.layout import Layout
from graphkit.ir.fluent.normalization import Normalization
from graphkit.ir.fluent.numpy_api import NumpyProtocols
from graphkit.ir.fluent.reductions import Reductions
from graphkit.ir.fluent.resize import Resizing
from graphkit.ir.fluent.shapes import Shapes
from graphkit.ir.fluent.unary import Unary

__all__ = ["FluentOutlet"]


class FluentOutlet(
    Arithmetic,
    Bitwise,
    Comparison,
    Unary,
    Reductions,
    Shapes,
    Layout,
    Indexing,
    Normalization,
    Convolution,
    Resizing,
    Attention,
    NumpyProtocols,
    ByName,
):
    """Every family of fluent methods. Each call adds nodes, or raises and adds none."""

    __slots__ = ()
