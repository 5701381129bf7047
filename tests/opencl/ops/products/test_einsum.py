import numpy as np

import graphkit as gk
from tests.opencl.support import assert_close, run_on_opencl, sample
from tests.support import require_opencl

PRODUCTS = [
    ("ibnd,jbnd->bnij", (5, 2, 3, 4), (6, 2, 3, 4)),
    ("ibh,hnd->ibnd", (5, 2, 7), (7, 3, 4)),
    ("bchw,bdhw->bcd", (2, 3, 4, 5), (2, 6, 4, 5)),
    ("bhwc,hkc->bhwk", (2, 3, 4, 5), (3, 6, 5)),
    ("...ij,...jk", (2, 1, 3, 4), (5, 4, 6)),
    ("bij,bjk->kbi", (1, 3, 4), (2, 4, 5)),
    ("i,j->ji", (3,), (4,)),
    ("bnij->ijbn", (2, 3, 4, 5)),
    ("ij,ij->", (3, 4), (3, 4)),
]


def model_of(cases):
    g, feeds = gk.Graph(), {}
    for number, (equation, *shapes) in enumerate(cases):
        own = {f"x{number}_{at}": sample(shape, seed=at) for at, shape in enumerate(shapes)}
        inputs = [g.input(name, np.float32, array.shape) for name, array in own.items()]
        g.output(g.op.Einsum(*inputs, equation=equation), f"y{number}")
        feeds |= own
    return gk.Model(g), feeds


def assert_like_numpy(results, cases, feeds):
    for number, (equation, *shapes) in enumerate(cases):
        operands = [feeds[f"x{number}_{at}"] for at in range(len(shapes))]
        assert_close(results[f"y{number}"], np.einsum(equation, *operands), equation)


def test_products_and_transposes_run_on_the_device(family):
    model, feeds = model_of(PRODUCTS)
    assert_like_numpy(run_on_opencl(model, feeds), PRODUCTS, feeds)


def test_other_equations_are_left_to_numpy():
    require_opencl()
    cases = [("ii,ij->j", (3, 3), (3, 4)), ("ij,jk->k", (2, 3), (3, 4)), ("ij->i", (2, 3))]
    model, feeds = model_of([*cases, ("ij,jk->ik", (2, 1), (3, 4))])
    session = model.into_session(providers=["opencl", "numpy"])
    assert_like_numpy(session.run(feeds), cases, feeds)
    assert set(session.placement.values()) == {"numpy"}
