"""Runs each kernel of kernels_cl/ops on small, awkward shapes, and prints the device's platform."""

import numpy as np

import graphkit as gk
from graphkit.providers.opencl.ops import quantization, reducer, scans
from tests.opencl.ops.agreement import Agreement, ints
from tests.opencl.ops.test_recurrent import layer
from tests.opencl.support import opencl_session


def add_walks(cases):
    op, x = cases.op, cases.turned(3, 37, 5)
    for axes in ([0], [1], [0, 2]):
        cases.add(op.ReduceSum(x, ints(*axes)))
    cases.add(op.ReduceSum(cases.random(2501)))
    cases.add(op.CumSum(x, np.array(1), exclusive=1, reverse=1))
    cases.add(op.ArgMax(op.Reshape(x, ints(3, -1)), axis=1))
    cases.add_all(op.TopK(x, ints(6), axis=1))
    cases.add(op.NonZero(cases.random(7, 11, dtype=bool)))


def add_indexing(cases):
    op, x = cases.op, cases.turned(3, 4, 11)
    where = cases.random(3, 9, 11, dtype=np.int64, low=-4, high=4)
    rows = cases.random(9, 1, dtype=np.int64, low=-3, high=3)
    cases.add(op.GatherElements(x, where, axis=1))
    cases.add(op.GatherND(x, rows))
    cases.add(op.ScatterElements(x, where, cases.random(3, 9, 11), axis=1))
    cases.add_alone(op.ScatterND(x, rows, cases.random(9, 4, 11), reduction="add"))
    cases.add(op.Pad(cases.random(2, 11), ints(1, 3, 0, 2)))
    cases.add(op.Resize(cases.random(3, 5), None, None, ints(4, 11), mode="linear"))
    cases.add(op.Trilu(x))


def add_quantization(cases):
    y, scale, zero_point = cases.op.DynamicQuantizeLinear(cases.random(5, 211))
    cases.add_all([y, scale, zero_point])
    weights = cases.random(7, 3, dtype=np.uint8, high=256)
    cases.add(cases.op.MatMulInteger(y[:, :7], weights, zero_point))


def add_recurrent(cases):
    for op_type, attrs in [("GRU", {}), ("LSTM", {"direction": "bidirectional"})]:
        cases.add_all(layer(cases, op_type, 3, 2, 19, lengths=[3, 0], **attrs))


def main():
    # Small tensors must also be shared out between work-groups.
    reducer._CPU_LOADS_EACH, reducer._GPU_LOADS_EACH = 16, 1
    scans._CPU_ELEMENTS_EACH = quantization._CPU_ELEMENTS_EACH = 32
    quantization._GPU_VECTORS_EACH = 1
    cases = Agreement()
    for add in (add_walks, add_indexing, add_quantization, add_recurrent):
        add(cases)
    cases.check()

    noise = Agreement()
    noise.add(noise.op.RandomNormalLike(noise.random(3, 7)))
    (drawn,) = opencl_session(noise.model).run(noise.feeds).values()
    assert len(np.unique(drawn[np.isfinite(drawn)])) == drawn.size
    print(gk.devices()[0].platform)


if __name__ == "__main__":
    main()
