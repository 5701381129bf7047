import numpy as np
import pytest

import graphkit as gk
from tests.opencl.ops.agreement import Agreement, ints
from tests.opencl.support import launches, opencl_session, programs_built, run_on_opencl, sample

LAYOUTS = [
    ((1,), (0,)),
    ((5, 67), (1,)),
    ((67, 5), (0,)),
    ((300, 3), (-1,)),
    ((3, 4, 5, 19), (0, 2, 3)),
    ((3, 4, 5, 19), (1, 2)),
    ((2, 1, 3), (1,)),
    ((2,) * 12, (0, 2, 4, 6, 8, 10)),
]


def test_sums_over_any_axes_of_any_layout(family):
    cases = Agreement()
    for number, (shape, axes) in enumerate(LAYOUTS):
        for x in (cases.random(*shape), cases.turned(*shape)):
            cases.add(cases.op.ReduceSum(x, ints(*axes), keepdims=number % 2))
    cases.add(cases.op.ReduceSum(cases.random(3, 0, 2), ints(1)))
    cases.add(cases.op.ReduceSum(cases.random()))
    cases.add(cases.op.ReduceSum(cases.random(2, 3), noop_with_empty_axes=1))
    cases.check()


@pytest.mark.parametrize(("shape", "axis"), [((300_001,), 0), ((160_000, 3), 0), ((2, 199_999), 1)])
def test_long_sums_are_shared_out_and_stay_accurate(family, shape, axis):
    cases = Agreement()
    x = sample(shape) + 100
    cases.add(cases.op.ReduceSum(cases.feed(x), ints(axis), keepdims=0))
    (total,) = run_on_opencl(cases.model, cases.feeds).values()
    np.testing.assert_allclose(total, x.sum(axis, np.float64), rtol=1e-6)
    assert len(launches(cases.model, cases.feeds)) == 2


def test_every_reduction():
    cases = Agreement(opset=11)
    x = cases.feed(np.abs(sample((3, 21))) + 0.1)
    for name in ("L1", "L2", "LogSum", "LogSumExp", "Mean", "Min", "Prod", "SumSquare"):
        cases.add(cases.op(f"Reduce{name}", x, axes=[1]))
    extreme = np.array([[1e4, 1e4], [-np.inf, -np.inf], [np.inf, 0]], np.float32)
    cases.add_alone(cases.op.ReduceLogSumExp(cases.feed(extreme), axes=[1]))
    cases.add(
        cases.op.LpNormalization(cases.feed(sample((3, 9)) * np.arange(9, dtype="f")), axis=0)
    )
    cases.check()


def test_other_dtypes_and_extremes():
    cases = Agreement()
    holes = sample((3, 21))
    holes[1, 20] = np.nan
    cases.add_alone(cases.op.ReduceMax(cases.feed(holes), ints(1)))
    cases.add(cases.op.ReduceMax(cases.random(2, 0), ints(1)))
    cases.add(cases.op.ReduceMin(cases.random(9, 2, dtype=bool), ints(1)))
    cases.add(cases.op.ReduceMax(cases.random(3, 11, dtype=np.int8, high=-2), ints(1)))
    cases.add(cases.op.ReduceMean(cases.random(3, 11, dtype=np.int32, high=3), ints(1)))
    cases.add_alone(cases.op.ReduceMean(cases.feed(np.full(4099, 99, np.float16))))
    cases.check()


def test_running_totals(family):
    cases = Agreement()
    for shape, axis in [((1,), 0), ((1003,), 0), ((3, 70, 9), 1), ((5, 37), -1)]:
        for exclusive, reverse in [(0, 0), (1, 0), (0, 1), (1, 1)]:
            x = cases.turned(*shape, dtype=np.int64)
            cases.add(cases.op.CumSum(x, np.array(axis), exclusive=exclusive, reverse=reverse))
    cases.check()


def test_positions_of_extremes(family):
    cases = Agreement()
    ties = cases.feed(sample((3, 200, 5), np.int32).astype(np.float32))
    holes = cases.feed(np.array([[1, np.nan, 3, np.nan], [-np.inf] * 4], np.float32))
    for last in (0, 1):
        for name in ("ArgMax", "ArgMin"):
            cases.add(cases.op(name, ties, axis=1, select_last_index=last, keepdims=last))
            cases.add_alone(cases.op(name, holes, axis=1, select_last_index=last))
        for count in (1, 7, 200):
            cases.add_all(cases.op.TopK(ties, ints(count), axis=1, largest=last))
        cases.add_alone(cases.op.TopK(holes, ints(3), largest=last)[1])
    cases.check()


def test_normalizations_in_both_layouts():
    cases = Agreement(opset=21)
    scale, bias = cases.weight(6), cases.random(6)
    channels_last = cases.op.Transpose(cases.random(2, 5, 7, 6), perm=[0, 3, 1, 2])
    for x in (cases.random(2, 6, 5, 7), channels_last):
        cases.add(cases.op.InstanceNormalization(x, scale, bias))
        cases.add(cases.op.GroupNormalization(x, scale, bias, num_groups=2, epsilon=0.1))
    cases.check()


def test_a_new_size_builds_nothing():
    graph = gk.Graph(opset=22)
    x = graph.input("x", np.float32, ["rows", "cols"])
    graph.output(graph.op.ReduceSum(x, ints(1)), "sums")
    graph.output(graph.op.Pad(x, ints(0, 1, 2, 0), mode="edge"), "padded")
    graph.output(graph.op.NonZero(x), "places")
    session = opencl_session(gk.Model(graph))
    session.run({"x": sample((3, 5))})
    built = programs_built()
    for shape in [(1, 1), (1, 70_000), (999, 2)]:
        x = sample(shape)
        sums = session.run({"x": x})["sums"]
        np.testing.assert_allclose(sums, x.sum(1, keepdims=True), rtol=1e-4, atol=1e-5)
    assert programs_built() == built
