"""The parts of quantisation that run the model: calibration, and the ranking of errors."""

from graphkit.analysis.quantization.calibration import Calibration
from graphkit.analysis.quantization.ranking import QuantizationReport
from graphkit.analysis.quantization.workflow import quantize

__all__ = ["Calibration", "QuantizationReport", "quantize"]
