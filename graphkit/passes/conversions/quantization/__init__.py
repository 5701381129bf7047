"""Turns a model's weights and products into integers, and back."""

from graphkit.passes.conversions.quantization.convert import Quantizer, prepare_model
from graphkit.passes.conversions.quantization.dequantize import dequantize
from graphkit.passes.conversions.quantization.settings import Method, Mode, Settings

__all__ = ["Method", "Mode", "Quantizer", "Settings", "dequantize", "prepare_model"]
