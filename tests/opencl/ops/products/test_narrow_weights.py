import pickle
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import graphkit as gk
from graphkit.providers.opencl.ops.products import panels
from tests.opencl.ops.products.narrow_cases import NarrowCases
from tests.opencl.support import (
    Cases,
    assert_close,
    launches,
    run_under_oclgrind,
    sample,
    use_kernels,
)
from tests.runtime.test_open_plans import Counted


@pytest.mark.parametrize("name", ["avx512", "avx2"])
def test_every_form_of_narrow_weights(name, monkeypatch):
    use_kernels(monkeypatch, name)
    cases = NarrowCases()
    for rows in ((1,), (2, 70)):
        cases.add_n_bits((*rows, 300), 70, block=16, zeros="packed")
        cases.add_n_bits((*rows, 300), 70, block=128, zeros="float", level=3)
        cases.add_n_bits((*rows, 300), 70, block=16, zeros="packed", exact=ml_dtypes.bfloat16)
        cases.add_n_bits((*rows, 64), 9, zeros="float", exact=ml_dtypes.bfloat16)
        cases.add_n_bits((*rows, 128), 9, zeros="packed", dtype=np.float16)
        cases.add_n_bits((*rows, 37), 5, bits=2, block=16, zeros="packed")
        cases.add_n_bits((*rows, 291), 33, bits=8, level=4)
        cases.add_product(rows, cases.dequantized((301, 67), "int4", 0, 32, zeros=True))
        cases.add_product(rows, cases.dequantized((67, 301), "uint4", 1, 24, zeros=True), True)
        cases.add_product(rows, cases.dequantized((50, 31), "int2", 0, 16, zeros=True))
        cases.add_product(rows, cases.dequantized((301, 67), "int8", 1))
        cases.add_product(rows, cases.dequantized((67, 301), "int8", 0), True)
        cases.add_product(rows, cases.dequantized((45, 33), "uint8", zeros=True))
        cases.add_product(rows, cases.halves((301, 67), np.float16))
        cases.add_product(rows, cases.halves((67, 301), ml_dtypes.bfloat16), True)
    cases.add_n_bits((64,), 9, zeros="packed")
    # A word of levels would need several scales, so these are widened.
    cases.add_product((3,), cases.dequantized((45, 33), "int8", 0))
    cases.add_product((3,), cases.dequantized((45, 33), "int4", 1, 8))
    cases.add_product((3,), cases.dequantized((45, 33), "int4", 0, 5))
    for axis in (0, 1):
        cases.add_lookup(cases.dequantized((41, 35), "int4", 1, 8, zeros=True), axis)
        cases.add_lookup([each.T for each in cases.dequantized((41, 35), "int4", 0)], axis)
        cases.add_lookup(cases.halves((41, 35), np.float16), axis)
    cases.check()


@pytest.mark.parametrize("name", ["avx512", "avx2 without dot products"])
def test_level_four_rounds_the_left_operand_to_bytes(name, monkeypatch):
    use_kernels(monkeypatch, name)
    cases = NarrowCases()
    for rows in ((1,), (2, 70)):
        cases.add_n_bits((*rows, 96), 600, rounds=True, level=4, exact=ml_dtypes.bfloat16)
        cases.add_n_bits((*rows, 150), 70, rounds=True, level=4, block=64, zeros="packed", bits=2)
    # Every product has the same sign and the largest size.
    ones, scales = np.ones((2, 32), np.float32), np.ones((1, 1), np.float32)
    levels = np.full((1, 1, 16), 255, np.uint8)
    sizes = {"K": 32, "N": 1, "block_size": 32, "accuracy_level": 4, "domain": "com.microsoft"}
    for odd, expected in ((1, 7 * 32), (np.nan, np.nan)):
        a = ones.copy()
        a[1, 5] = odd
        product = cases.op("MatMulNBits", cases.feed(a), levels, scales, **sizes)
        cases.add(product, np.array([[7 * 32], [expected]], np.float32))
    cases.check()


def test_projections_of_one_kind_share_a_launch_with_their_biases():
    cases = NarrowCases()
    a = cases.random(3, 64)
    for width, bits in ((70, 4), (5, 8), (100, 4), (9, 4)):
        product, expect = cases.n_bits(a, width, bits, zeros="packed" * (width > 9), bias=True)
        cases.add(product.transpose(1, 0), expect(cases.feeds[a.name]).T)
    cases.check()
    assert ["MatMul", "Add"] * 3 in launches(cases.model, cases.feeds)


def test_an_index_past_a_narrow_table_is_an_error():
    cases = NarrowCases()
    table, _ = cases.dequantized((41, 35), "int4", 1, 8)
    cases.add(table.gather(cases.feed(np.array([41]))))
    with pytest.raises(gk.RunError, match="out of range for an axis of size 41"):
        cases.session().run(cases.feeds)


def tied(cases, form, size):
    shape, a = (size, size), cases.random(2, size)
    if form == "MatMulNBits":
        return cases.n_bits(a, size)[0]
    if form == "float16":
        return a.cast("float16") @ sample(shape, np.float16)
    if form == "exact float32":
        return a @ sample(shape).astype(ml_dtypes.bfloat16).astype(np.float32)
    table = cases.halves(shape, np.float16) if form == "Cast" else cases.dequantized(shape, form, 0)
    return table[0].gather(cases.feed(np.array([1, 2]))) @ table[0].T


@pytest.mark.parametrize(
    ("form", "bytes_each"),
    [("MatMulNBits", 0.625), ("int8", 1), ("Cast", 2), ("float16", 2), ("exact float32", 2)],
)
def test_a_session_holds_one_narrow_copy(form, bytes_each, monkeypatch):
    use_kernels(monkeypatch, "cpu")
    cases, size = NarrowCases(), 1024
    cases.add(tied(cases, form, size))
    cases.session().run(cases.feeds)
    tracemalloc.start()
    try:
        session = cases.session()
        session.run(cases.feeds)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < (bytes_each + 0.3) * size**2


def test_one_inexact_weight_keeps_a_matrix_in_float32():
    cases, weights = NarrowCases(), np.ones((256, 256), np.float32)
    for last in (1, 1 + 2**-20):
        weights[-1, -1] = last
        cases.add(cases.feed(np.eye(256, dtype=np.float32)) @ weights, weights.copy())
    cases.check(tolerance=0)


def test_a_pickled_session_stays_narrow():
    cases = NarrowCases()
    cases.add_n_bits((2, 512), 512, level=4)
    session = cases.session()
    before = session.run(cases.feeds)
    stored = pickle.dumps(session)
    assert len(stored) < 512 * 512
    for name, value in pickle.loads(stored).run(cases.feeds).items():
        assert_close(value, before[name], tolerance=0)


def test_weights_that_could_not_be_packed_are_packed_again(monkeypatch):
    cases = NarrowCases()
    cases.add_product((2,), (cases.graph.constant(sample((512, 512))), sample((512, 512))))
    session = cases.session()

    def fail(*_):
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(panels, "_place", fail)
        with pytest.raises(gk.DeviceError):
            session.run(cases.feeds)
    (product,), (a,) = session.run(cases.feeds).values(), cases.feeds.values()
    assert_close(product, a @ sample((512, 512)))


@pytest.mark.parametrize("name", ["avx512", "gpu"])
def test_narrow_kernels_under_oclgrind(name, monkeypatch):
    monkeypatch.setenv("GRAPHKIT_OPENCL_KERNELS", name)
    run_under_oclgrind("tests.opencl.ops.products.narrow_cases")


def test_new_numbers_of_rows_need_no_new_plan(tmp_path, monkeypatch):
    use_kernels(monkeypatch, "cpu")  # A GPU plans again where another size of block is better.
    cases = NarrowCases()
    a = cases.graph.input("a", "float32", ("S", 64))
    forms = [cases.n_bits(a, 70), cases.n_bits(a, 70, level=4)]
    levels, scale, zero_point = cases.op.DynamicQuantizeLinear(a)
    weights = sample((64, 9), np.int8)
    cases.add(cases.op.MatMulInteger(levels, weights, zero_point).cast("float32") * scale)
    for product, _ in forms:
        cases.add(product)
    counted, plans = Counted(cases.model, ["opencl"], tmp_path), []
    for rows in (9, 10, 11, 30, 150):
        feeds = {"a": sample((rows, 64))}
        results, made = counted.run(feeds)
        np.testing.assert_equal(results, cases.session().run(feeds))
        plans.append(made)
    assert plans == [1, 1, 0, 0, 0]


@pytest.mark.parametrize("exact", [ml_dtypes.bfloat16, np.float32])
def test_threads_share_the_packing_of_large_weights(family, exact, monkeypatch):
    monkeypatch.setattr(panels, "_SHARED_FROM_BYTES", 0)
    cases = Cases()
    x = cases.random(3, 700)
    for seed, columns in enumerate((131, 7, 260)):
        weights = sample((700, columns), seed=seed).astype(exact).astype(np.float32)
        cases.add((x @ weights).transpose())  # these three are packed side by side
        cases.add(cases.op.Gemm(x, weights.T.copy(), transB=1))
    cases.check()
