"""Makes one Gemm of a product of matrices, their Transposes and the Add of a bias."""

from __future__ import annotations

from graphkit.ir import Node
from graphkit.passes.optimizations.rewriter import Rewriter, either_order, rewrites
from graphkit.passes.optimizations.transposes import permutation
from graphkit.types import Shape, as_dtype

# Gemm allows integers too, but its factors are floats and few runtimes have kernels for them.
_FLOATS = frozenset(map(as_dtype, ("float16", "float", "double")))


@rewrites("Add")
def _absorb_bias(rewriter: Rewriter, node: Node) -> bool:
    # Before opset 7, attributes say how the operands line up.
    if node.graph.opset < 7:
        return False
    for data, bias in either_order(node):
        product = rewriter.sole_source(node, data, "Gemm", "MatMul")
        if product is None or data is bias or product.input(2) is not None:
            continue
        if _is_of_matrices(rewriter, product) and _fits(rewriter.shape(bias), rewriter.shape(data)):
            attributes = {name: value for name, value in product.attrs.items() if name != "beta"}
            operands = [*product.inputs[:2], bias]
            return rewriter.become(node, "Gemm", operands, attributes, named_after=product)
    return False


@rewrites("Gemm", "MatMul")
def _absorb_transpose(rewriter: Rewriter, node: Node) -> bool:
    # Before opset 11, Gemm needs a bias.
    if node.op_type == "MatMul" and node.graph.opset < 11:
        return False
    for index, flag in enumerate(("transA", "transB")):
        inner = rewriter.source(node, node.inputs[index], "Transpose")
        if inner and _is_of_matrices(rewriter, node) and permutation(inner, 2) == [1, 0]:
            operands = list(node.inputs)
            operands[index] = inner.inputs[0]
            attributes = {**node.attrs, flag: int(not node.attrs.get(flag))}
            return rewriter.become(node, "Gemm", operands, attributes)
    return False


def _is_of_matrices(rewriter: Rewriter, product: Node) -> bool:
    return rewriter.dtype(product.inputs[0]) in _FLOATS and all(
        len(rewriter.shape(value) or ()) == 2 for value in product.inputs[:2]
    )


def _fits(bias: Shape | None, result: Shape | None) -> bool:
    """Whether adding the bias is certain to leave the result's shape as it is."""
    if bias is None or result is None or len(bias) > len(result):
        return False
    return all(size in (1, other) for size, other in zip(bias[::-1], result[::-1], strict=False))
