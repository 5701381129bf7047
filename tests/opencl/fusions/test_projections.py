from tests.opencl.support import Cases, launches


def test_projections_of_one_value_merge():
    cases = Cases()
    x = cases.random(2, 5, 12)
    for width in (8, 30, 3):
        cases.add(cases.op.Transpose(x @ cases.weight(12, width) + cases.weight(width)))
    cases.check()
    products = [kernel for kernel in launches(cases.model, cases.feeds) if "MatMul" in kernel]
    assert products == [["MatMul", "Add"] * 3]
