"""Runs onnx's node tests through graphkit.backend, judged as onnx's own runner judges them.

python -m tests.runtime.node_tests [provider ...]    # every failure with its reason
"""

import sys
import warnings

import onnx
from onnx.backend.test.runner import Runner

from graphkit import backend
from tests.support import node_cases


def failure(case, providers=None):
    """Why a case fails, or None."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            prepared = backend.prepare(case.model, providers=providers)
            for inputs, expected in case.data_sets:
                actual = prepared.run(_arrays(inputs))
                Runner.assert_similar_outputs(_arrays(expected), actual, case.rtol, case.atol)
    except Exception as error:
        return error
    return None


def _arrays(values):
    return [onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]


if __name__ == "__main__":
    passed = 0
    for each in node_cases():
        if error := failure(each, sys.argv[1:] or None):
            print(each.name, type(error).__name__, " ".join(str(error).split())[:240], flush=True)
        else:
            passed += 1
    print(f"{passed} of {len(node_cases())} pass ({passed / len(node_cases()):.1%})")
