"""The estimators of ai.onnx.ml whose work grows large: trees and support vector machines."""
