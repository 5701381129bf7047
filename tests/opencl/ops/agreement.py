"""Holds OpenCL, numpy and ONNX Runtime to one another."""

import numpy as np

import graphkit as gk
from tests.opencl.support import Cases, assert_close, run_on_opencl


class Agreement(Cases):
    """Cases that numpy must also match. `add_alone` is for those that ONNX Runtime cannot run."""

    def __init__(self, opset=22):
        super().__init__(opset)
        self._alone = []

    def add_alone(self, outlet):
        self.add(outlet)
        self._alone.append(next(reversed(self._expected)))

    def add_all(self, outlets):
        for outlet in outlets:
            self.add(outlet)

    def turned(self, *shape, dtype=np.float32, **limits):
        """Random values whose first axis is the contiguous one."""
        return self.op.Transpose(self.random(*shape[::-1], dtype=dtype, **limits))

    def check(self, tolerance=None):
        options = gk.SessionOptions(optimize=False)
        expected = gk.Session(self.model, options, providers=["numpy"]).run(self.feeds)
        for name, actual in run_on_opencl(self.model, self.feeds).items():
            assert_close(actual, expected[name], name, tolerance)
        self._expected.update({name: expected[name] for name in self._alone})
        super().check(tolerance)


def ints(*values):
    return np.array(values, np.int64)
