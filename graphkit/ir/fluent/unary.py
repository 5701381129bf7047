"""Functions of one element, activations included."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from graphkit.errors import GraphError, expect
from graphkit.ir.core.forward import Outlet
from graphkit.ir.fluent.base import Operand, OutletMixin, atomic, holds_integers, like
from graphkit.ir.fluent.emit import emit, has_operator, native_or
from graphkit.ops import AttrRef

# Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7 of erf.
_ERF_SCALE = 0.3275911
_ERF_COEFFICIENTS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


class Unary(OutletMixin):
    """Where the opset lacks an operator, the method builds it from older ones."""

    __slots__ = ()

    def identity(self) -> Outlet:
        """The same value, as a new outlet."""
        return emit("Identity", self)

    def exp(self) -> Outlet:
        """e to the power of each element."""
        return emit("Exp", self)

    def log(self) -> Outlet:
        """The natural logarithm."""
        return emit("Log", self)

    def sqrt(self) -> Outlet:
        """The square root."""
        return emit("Sqrt", self)

    def reciprocal(self) -> Outlet:
        """`1 / self`."""
        return emit("Reciprocal", self)

    def sin(self) -> Outlet:
        """The sine."""
        return emit("Sin", self)

    def cos(self) -> Outlet:
        """The cosine."""
        return emit("Cos", self)

    def tan(self) -> Outlet:
        """The tangent."""
        return emit("Tan", self)

    def asin(self) -> Outlet:
        """The inverse sine."""
        return emit("Asin", self)

    def acos(self) -> Outlet:
        """The inverse cosine."""
        return emit("Acos", self)

    def atan(self) -> Outlet:
        """The inverse tangent."""
        return emit("Atan", self)

    def tanh(self) -> Outlet:
        """The hyperbolic tangent."""
        return emit("Tanh", self)

    def sigmoid(self) -> Outlet:
        """`1 / (1 + exp(-self))`."""
        return emit("Sigmoid", self)

    def softplus(self) -> Outlet:
        """`log(1 + exp(self))`."""
        return emit("Softplus", self)

    def softsign(self) -> Outlet:
        """`self / (1 + abs(self))`."""
        return emit("Softsign", self)

    @native_or("Sinh")
    def sinh(self) -> Outlet:
        """The hyperbolic sine."""
        x = self._outlet
        return x.tanh() * x.cosh()

    @native_or("Cosh")
    def cosh(self) -> Outlet:
        """The hyperbolic cosine."""
        x = self._outlet
        return (x.exp() + (-x).exp()) * 0.5

    @native_or("Asinh")
    def asinh(self) -> Outlet:
        """The inverse hyperbolic sine."""
        x = self._outlet
        return x.sign() * (x.abs() + (x * x + 1).sqrt()).log()

    @native_or("Acosh")
    def acosh(self) -> Outlet:
        """The inverse hyperbolic cosine."""
        x = self._outlet
        return (x + (x - 1).sqrt() * (x + 1).sqrt()).log()

    @native_or("Atanh")
    def atanh(self) -> Outlet:
        """The inverse hyperbolic tangent."""
        x = self._outlet
        return ((1 + x) / (1 - x)).log() * 0.5

    @native_or("Expm1")
    def expm1(self) -> Outlet:
        """`exp(self) - 1`, accurate near 0."""
        x = self._outlet
        return (x * 0.5).tanh() * (x.exp() + 1)

    @native_or("Log1p")
    def log1p(self) -> Outlet:
        """`log(1 + self)`, accurate near 0."""
        x = self._outlet
        return (x.abs() < 0.5).where((x / (x + 2)).atanh() * 2, (x + 1).log())

    @native_or("HardSwish")
    def hard_swish(self) -> Outlet:
        """`self * clip(self / 6 + 0.5, 0, 1)`."""
        x = self._outlet
        return x * x.hard_sigmoid(1 / 6, 0.5)

    @native_or("Mish")
    def mish(self) -> Outlet:
        """`self * tanh(softplus(self))`."""
        x = self._outlet
        return x * x.softplus().tanh()

    @atomic
    def rsqrt(self) -> Outlet:
        """`1 / sqrt(self)`."""
        return self.sqrt().reciprocal()

    @native_or("Erf")
    def erf(self) -> Outlet:
        """The error function. Before opset 9 it is an approximation, good to about 1e-6."""
        x = self._outlet
        step = (x.abs() * _ERF_SCALE + 1).reciprocal()
        series = step * _ERF_COEFFICIENTS[0]
        for coefficient in _ERF_COEFFICIENTS[1:]:
            series = (series + coefficient) * step
        return x.sign() * (1 - series * (-(x * x)).exp())

    @native_or("Sign")
    def sign(self) -> Outlet:
        """-1, 0 or 1."""
        x = self._outlet
        sign = (x > 0).cast_like(x) - (x < 0).cast_like(x)
        return sign if holds_integers(x) else x.is_nan().where(x, sign)

    def floor(self) -> Outlet:
        """Rounded down."""
        return emit("Identity" if holds_integers(self._outlet) else "Floor", self)

    def ceil(self) -> Outlet:
        """Rounded up."""
        return emit("Identity" if holds_integers(self._outlet) else "Ceil", self)

    @atomic
    def trunc(self) -> Outlet:
        """Rounded toward zero."""
        x = self._outlet
        return x.sign() * x.abs().floor()

    @atomic
    def round(self) -> Outlet:
        """Rounded to the nearest whole number, and from half way to the even one."""
        x = self._outlet
        if holds_integers(x):
            return x.identity()
        if has_operator(x, "Round"):
            return emit("Round", x)
        below = x.floor()
        fraction, odd = x - below, below - (below * 0.5).floor() * 2 > 0.5
        return below + ((fraction > 0.5) | (odd & ~(fraction < 0.5))).cast_like(x)

    def relu(self) -> Outlet:
        """`maximum(self, 0)`."""
        x = self._outlet
        return x.maximum(0) if holds_integers(x) else emit("Relu", x)

    def leaky_relu(self, alpha: float | None = None) -> Outlet:
        """Negative elements times `alpha`, which is 0.01 if left out."""
        return emit("LeakyRelu", self, alpha=alpha)

    @atomic
    def prelu(self, slope: Operand) -> Outlet:
        """Negative elements times `slope`, which broadcasts to `self`."""
        return emit("PRelu", self, like(slope, self._outlet))

    def elu(self, alpha: float | None = None) -> Outlet:
        """`alpha * (exp(self) - 1)` for negative elements; `alpha` is 1 if left out."""
        return emit("Elu", self, alpha=alpha)

    def selu(self, alpha: float | None = None, gamma: float | None = None) -> Outlet:
        """`gamma * elu(self, alpha)`, by default with the self-normalising constants."""
        return emit("Selu", self, alpha=alpha, gamma=gamma)

    @atomic
    def celu(self, alpha: float = 1.0) -> Outlet:
        """`alpha * elu(self / alpha)`."""
        x = self._outlet
        return (
            emit("Celu", x, alpha=alpha) if has_operator(x, "Celu") else (x / alpha).elu() * alpha
        )

    def hard_sigmoid(self, alpha: float | None = None, beta: float | None = None) -> Outlet:
        """`clip(alpha * self + beta, 0, 1)`, by default with 0.2 and 0.5."""
        return emit("HardSigmoid", self, alpha=alpha, beta=beta)

    @atomic
    def thresholded_relu(self, alpha: float = 1.0) -> Outlet:
        """The elements above `alpha`, and 0 for the rest."""
        x = self._outlet
        if has_operator(x, "ThresholdedRelu"):
            return emit("ThresholdedRelu", x, alpha=alpha)
        return (x > alpha).where(x, 0)

    @atomic
    def swish(self, alpha: float = 1.0) -> Outlet:
        """`self * sigmoid(alpha * self)`."""
        x = self._outlet
        if has_operator(x, "Swish"):
            return emit("Swish", x, alpha=alpha)
        return x * (x if np.isscalar(alpha) and alpha == 1 else x * alpha).sigmoid()

    def silu(self) -> Outlet:
        """`self * sigmoid(self)`."""
        return self.swish()

    @atomic
    def gelu(self, approximate: Literal["none", "tanh"] = "none") -> Outlet:
        """The Gaussian error linear unit, exact or by its tanh approximation."""
        x = self._outlet
        expect(approximate, str | AttrRef, "gelu's approximate is 'none' or 'tanh'")
        if has_operator(x, "Gelu"):
            return emit("Gelu", x, approximate=None if approximate == "none" else approximate)
        if approximate == "none":
            return x * ((x / math.sqrt(2)).erf() + 1) * 0.5
        if approximate == "tanh":
            return x * (((x + x**3 * 0.044715) * math.sqrt(2 / math.pi)).tanh() + 1) * 0.5
        raise GraphError(f"gelu's approximate is 'none' or 'tanh', not {approximate!r}.")
