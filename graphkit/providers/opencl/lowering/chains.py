"""Generates the macros through which a kernel applies an expression to its results.

The code depends on the operators and dtypes alone. Sizes, strides and scalars are arguments.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import attrs

from graphkit.providers.opencl.codegen.expressions import Expr, result, terms
from graphkit.providers.opencl.codegen.matrix_stacks import MatrixAxes
from graphkit.providers.opencl.codegen.sources import STORED_TYPES, computed_dtype, scalar_type
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.types import DType


@attrs.frozen
class Chain:
    """Macros for `kernel_source`, the arguments that end the kernel's list, and the result."""

    defines: dict[str, str]
    args: list[Argument]
    shape: tuple[int, ...]
    out: View

    @property
    def is_plain(self) -> bool:
        """Whether it stores values as they are."""
        return self.defines == chain_defines(result(computed_dtype(self.out.dtype)))


def loads_of(value: Expr) -> list[View]:
    """The views that an expression reads, in the order in which its chain takes them."""
    return [term.view for term in terms(value) if term.view is not None]


def bind_chain(
    ctx: Context,
    value: Expr,
    matrix: MatrixAxes,
    out: View,
    loads: Sequence[View],
    stores: bool = True,
) -> Chain:
    """A chain that writes `out`. It and `loads` have one shape, and fit `matrix`.

    Unless it `stores`, it has CHAIN_UPDATE for CHAIN_STORE, and `out` gives only the shape.
    """
    shape, tensors = matrix.describe(*([out] if stores or not loads else []), *loads)
    args: list[Argument] = [shape, *(tensors if stores or loads else [])]
    ordered = terms(value)
    for term in ordered:
        if term.number is not None:
            args.append(term.number)
        elif term.table is not None:
            args.append(term.table.storage)
        elif term.problem:
            args.append(ctx.error_flag(term.problem, term.culprit))
    return Chain(_defines(_outline(ordered), stores), args, shape, out)


def chain_defines(value: Expr, stores: bool = True) -> dict[str, str]:
    """CHAIN_PARAMETERS, CHAIN_BEGIN, and CHAIN_STORE or CHAIN_UPDATE."""
    return _defines(_outline(terms(value)), stores)


class _Term(NamedTuple):
    """All of an `Expr` that its code depends on. Operands are the positions of earlier terms."""

    dtype: DType
    text: str
    operands: tuple[int, ...]
    is_loaded: bool
    is_number: bool
    is_checked: bool
    is_lookup: bool


def _outline(ordered: Sequence[Expr]) -> tuple[tuple[Any, ...], ...]:
    position = {term: index for index, term in enumerate(ordered)}.__getitem__
    return tuple(
        [
            (t.dtype, t.text, tuple(map(position, t.operands)), t.view is not None,
             t.number is not None, bool(t.problem), t.table is not None)
            for t in ordered
        ]
    )  # fmt: skip


@functools.lru_cache(maxsize=1024)
def _defines(outline: tuple[tuple[Any, ...], ...], stores: bool) -> dict[str, str]:
    writer, value = _Writer(), _Term(*outline[-1])
    if stores:
        target = writer.tensor("chain_out", STORED_TYPES[value.dtype])
    for term in outline:
        writer.add(_Term(*term))
    final = writer.names[-1]
    if stores:
        macro, last = "CHAIN_STORE", f"store_{STORED_TYPES[value.dtype]}({final}, {target});"
    else:
        macro, last = "CHAIN_UPDATE", f"chain_result = {final};"
    parameters = ["int8 chain_shape", *writer.tensor_parameters, *writer.other_parameters]
    start = "const int8 chain_at = unravel(outer, chain_shape)"
    place = "const int chain_row = row, chain_col = col, chain_count = count;"
    body = " ".join([place, *writer.statements, last])
    return {
        "CHAIN_PARAMETERS": "".join(f", {parameter}" for parameter in parameters),
        "CHAIN_BEGIN(outer)": "; ".join([start, *writer.matrices]),
        f"{macro}(chain_result, row, col, count)": f"do {{ {body} }} while (0)",
    }


class _Writer:
    def __init__(self) -> None:
        self.names: list[str] = []
        self.tensor_parameters: list[str] = []
        self.other_parameters: list[str] = []
        self.matrices: list[str] = []
        self.statements: list[str] = []

    def tensor(self, name: str, element: str) -> str:
        """Declare a tensor, and give the arguments with which to load or store its lanes."""
        self.tensor_parameters.append(f"__global {element} *{name}, int8 {name}_layout")
        self.matrices.append(
            f"__global {element} *{name}_matrix = {name} + locate(chain_at, {name}_layout)"
        )
        address = f"ELEMENT({name}_matrix, {name}_layout, chain_row, chain_col)"
        return f"{address}, COL_STRIDE({name}_layout), chain_count"

    def add(self, term: _Term) -> None:
        self.names.append(name := f"chain_{len(self.names)}")
        vector = scalar_type(term.dtype) + "v"
        operands = [self.names[operand] for operand in term.operands]
        if term.is_loaded:
            stored = STORED_TYPES[term.dtype]
            text = f"load_{stored}({self.tensor(f'{name}_in', f'const {stored}')})"
        elif term.is_number:
            self.other_parameters.append(f"{scalar_type(term.dtype)} {name}_in")
            text = f"({vector})({name}_in)"
        elif term.is_lookup:
            self.other_parameters.append(f"__global const uchar *{name}_table")
            found = f"looked_up({name}_table, REINTERPRET(uchar, {operands[0]}))"
            text = f"REINTERPRET({scalar_type(term.dtype)}, {found})"
        else:
            text = f"({term.text.format(*operands)})"
        if term.is_checked:
            self.other_parameters.append(f"__global int *{name}_flag, int {name}_offset")
            failed = f"any(CONVERT(int, {operands[1]}) != 0 && LANES < chain_count)"
            self.statements.append(f"if ({failed}) atomic_or({name}_flag + {name}_offset, 1);")
        self.statements.append(f"const {vector} {name} = {text};")
