import numpy as np
import pytest

import graphkit as gk


def model():
    g = gk.Graph()
    a, b, c = (g.input(name, "float[N,2]") for name in "abc")
    g.output(a + b + c + g.input("d", "float[M,2]").sum())
    return gk.Model(g)


def feeds(rows, **others):
    return {name: np.ones((rows, 2), np.float32) for name in "abcd"} | others


def test_new_shapes_that_fit_are_accepted():
    session = gk.Session(model())
    for rows in (3, 4, 4, 1):
        (y,) = session.run(feeds(rows, d=np.ones((7, 2), np.float32))).values()
        np.testing.assert_array_equal(y, np.full((rows, 2), 17))


@pytest.mark.parametrize("name", "abc")
@pytest.mark.parametrize(
    "wrong", [np.ones((5, 2), np.float32), np.ones((4, 3), np.float32), np.ones((4, 2)), "text"]
)
def test_a_wrong_feed_among_its_like_gets_the_error_of_a_first_run(name, wrong):
    fresh, used = gk.Session(model()), gk.Session(model())
    used.run(feeds(3))
    with pytest.raises(gk.FeedError) as first:
        fresh.run(feeds(4, **{name: wrong}))
    for _ in range(2):
        with pytest.raises(gk.FeedError) as later:
            used.run(feeds(4, **{name: wrong}))
        assert str(later.value) == str(first.value)
