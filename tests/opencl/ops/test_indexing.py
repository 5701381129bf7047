import tracemalloc

import numpy as np
import pytest

import graphkit as gk
from tests.opencl.ops.agreement import Agreement, ints
from tests.opencl.support import Cases, launches, opencl_session, sample, use_kernels


def indices(cases, *shape, size):
    return cases.random(*shape, dtype=np.int64, low=-size, high=size)


def test_gathers():
    cases = Agreement()
    for data in (cases.random(4, 5, 19), cases.turned(4, 5, 19)):
        cases.add(cases.op.GatherElements(data, indices(cases, 3, 9, 11, size=5), axis=1))
        cases.add(cases.op.GatherElements(data, indices(cases, 4, 1, 23, size=19), axis=-1))
        for length in (1, 2, 3):
            cases.add(cases.op.GatherND(data, indices(cases, 2, 11, length, size=4)))
        cases.add(cases.op.GatherND(data, indices(cases, 4, 3, 1, size=5), batch_dims=1))
        cases.add(cases.op.GatherND(data, indices(cases, 3, size=4)))
    column = cases.op.Expand(indices(cases, 4, 2, 1, size=5), ints(4, 2, 19))
    cases.add(cases.op.GatherElements(data, column, axis=1))
    cases.check()


@pytest.mark.parametrize("reduction", ["none", "add", "max"])
def test_scatters_with_many_updates_to_one_place(family, reduction):
    cases = Agreement()
    data = cases.turned(4, 5, 19)
    for shape, axis in [((3, 40, 11), 1), ((2, 1, 70), 2), ((0, 5, 19), 0)]:
        where, updates = indices(cases, *shape, size=4), cases.turned(*shape)
        cases.add(cases.op.ScatterElements(data, where, updates, axis=axis, reduction=reduction))
    for length in (1, 2, 3):
        where = indices(cases, 7, 9, length, size=4)
        updates = cases.turned(7, 9, *(4, 5, 19)[length:])
        # ONNX Runtime's threads race for a repeated index.
        cases.add_alone(cases.op.ScatterND(data, where, updates, reduction=reduction))
    where = cases.feed(ints(3, 0, -2)[:, None])
    cases.add(cases.op.ScatterND(data, where, cases.random(3, 5, 19), reduction=reduction))
    cases.check()


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_a_gpu_scatters_a_long_list_in_several_launches(reduction, monkeypatch):
    use_kernels(monkeypatch, "gpu")
    counts = []
    for rows in (9, 70_001):
        cases = Agreement()
        data, updates = (cases.random(2, size, 3, dtype="int32") for size in (4, rows))
        where = sample((2, rows, 3), "int64", low=0, high=4)
        # One place gets a whole column, and another only the very first row.
        where[0, :, 0], where[0, 0, 0] = 1, 2
        fed = cases.feed(where)
        cases.add(cases.op.ScatterElements(data, fed, updates, axis=1, reduction=reduction))
        cases.check()
        counts.append(len(launches(cases.model, cases.feeds)))
    assert counts[1] == counts[0] + 2 * 4


def test_scatters_of_other_dtypes():
    cases = Agreement()
    for dtype, reduction in [("float16", "mul"), ("bool", "add"), ("int64", "min")]:
        data, updates = cases.random(3, 11, dtype=dtype), cases.random(9, 11, dtype=dtype)
        where = indices(cases, 9, 1, size=3)
        cases.add_alone(cases.op.ScatterND(data, where, updates, reduction=reduction))
    cases.check()


@pytest.mark.parametrize("op_type", ["GatherElements", "GatherND", "ScatterElements", "ScatterND"])
def test_an_index_out_of_range_names_the_node(family, op_type):
    cases = Agreement()
    operands = [cases.random(3, 1), cases.feed(ints(0, 2)[:, None]), cases.random(2, 1)]
    cases.add(cases.op(op_type, *operands[: 3 if "Scatter" in op_type else 2], name="lookup"))
    session = opencl_session(cases.model)
    for bad in (3, -4, 2**32, -(2**63)):
        with pytest.raises(gk.RunError, match=r"'lookup'.*out of range"):
            session.run(cases.feeds | {"in1": ints(0, bad)[:, None]})
    assert len(session.run(cases.feeds)) == 1


def test_non_zero(family):
    cases = Agreement()
    for shape in [(1,), (0, 3), (5, 1, 13), (3, 20_001)]:
        cases.add(cases.op.NonZero(cases.turned(*shape, dtype=bool)))
    nothing = cases.op.NonZero(cases.feed(np.zeros((2, 3), bool)))
    cases.add(nothing)
    mask = cases.random(4, 9, dtype=bool)
    places = cases.op.Transpose(cases.op.NonZero(mask))
    cases.add(cases.op.GatherND(cases.random(4, 9), places))
    cases.check()


def test_generated_values():
    cases = Agreement()
    for upper, boundary in [(1, 0), (0, -2), (1, 2**40)]:
        cases.add(cases.op.Trilu(cases.random(2, 5, 11), np.array(boundary), upper=upper))
    classes = indices(cases, 3, 5, size=12)
    for axis in (0, -1):
        cases.add(cases.op.OneHot(classes, np.array(9), cases.random(2), axis=axis))
    cases.check()


def test_large_ranges_and_fills():
    cases = Agreement()
    count = cases.op.Range(cases.feed(np.int64(7)), np.int64(-3_000_000), np.int64(-2))
    cases.add(count)
    filled = cases.op.ConstantOfShape(cases.feed(ints(1500, 1000)), value=ints(5))
    cases.add(filled)
    cases.check()


def test_random_numbers_are_new_at_each_run():
    cases = Agreement()
    like = cases.random(200, 251)
    cases.add(cases.op.RandomNormalLike(like, mean=3.0, scale=2.0))
    cases.add(cases.op.RandomUniformLike(like, low=-1.0, high=3.0))
    cases.add(cases.op.Bernoulli(cases.feed(np.full(50_000, 0.2, np.float32))))
    session = opencl_session(cases.model)
    first, second = (list(session.run(cases.feeds).values()) for _ in range(2))
    assert set(session.placement.values()) == {"opencl"}
    normal, uniform, _ = first
    moments = [(3, 2), (1, 4 / np.sqrt(12)), (0.2, 0.4)]
    for one, other, (mean, deviation) in zip(first, second, moments, strict=True):
        assert (one.mean(), one.std()) == pytest.approx((mean, deviation), abs=deviation * 0.04)
        for pair in [(one.ravel(), other.ravel()), (one.ravel()[1:], one.ravel()[:-1])]:
            assert abs(np.corrcoef(*pair)[0, 1]) < 0.04
    assert np.mean(abs(normal - 3) < 2) == pytest.approx(0.6827, abs=0.02)
    assert -1 <= uniform.min() < uniform.max() <= 3


def test_a_seed_gives_the_same_numbers_on_every_provider():
    graph = gk.Graph(opset=22)
    graph.output(graph.op.RandomNormalLike(graph.input("x", np.float32, [5]), seed=3.0), "y")
    model, feeds = gk.Model(graph), {"x": sample(5)}
    alone, mixed = (gk.Session(model, providers=p) for p in (["numpy"], ["opencl", "numpy"]))
    np.testing.assert_array_equal(mixed.run(feeds)["y"], alone.run(feeds)["y"])


def test_gather(family):
    cases = Cases()
    op, x = cases.op, cases.random(5, 7, 19)
    for axis in range(3):
        cases.add(op.Gather(x, cases.random(2, 3, dtype="int64", low=-5, high=5), axis=axis))
    cases.add(op.Gather(op.Transpose(x), cases.feed(np.int64(-2))))
    cases.add(op.Gather(x, np.int64(-1), axis=1))
    cases.add(op.Gather(x, cases.feed(np.zeros(0, np.int64))))
    table = cases.weight(11, 9, dtype="int64")
    cases.add(op.Gather(table, cases.random(4, dtype="int32")) + cases.random(4, 1, dtype="int64"))
    cases.check()


@pytest.mark.parametrize("index", [5, -6, 2**32, -(2**63)])
def test_an_index_out_of_range_names_its_node_and_spares_the_session(index):
    cases = Cases()
    table = sample((5, 3))
    cases.add(cases.op("Gather", table, cases.feed([0, 1]), name="lookup"))
    session = opencl_session(cases.model)
    with pytest.raises(gk.RunError, match=r"lookup.*out of range"):
        session.run([np.array([0, index])])
    np.testing.assert_array_equal(*session.run([np.array([4, -5])]).values(), table[[4, 0]])


@pytest.mark.parametrize("axis", [0, 1])
def test_a_tied_embedding_is_not_copied(axis, monkeypatch):
    use_kernels(monkeypatch, "cpu")
    g, weights, ids = gk.Graph(), sample((1024, 4099)), np.array([[5, -1, 1000]])
    g.output(g.initializer("w", weights).T.gather(g.input("ids", "int64[1,S]"), axis), "y")
    gk.Session(gk.Model(g), providers=["opencl"]).run(ids)
    session = gk.Session(gk.Model(g), providers=["opencl"])
    tracemalloc.start()
    try:
        rows, (_, peak) = session.run(ids)["y"], tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(rows, weights.T.take(ids, axis))
    assert peak < weights.nbytes / 4
