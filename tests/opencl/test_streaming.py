"""A small model that runs very often moves from numpy to the device."""

import numpy as np
import pytest

import graphkit as gk
from graphkit.runtime.limits import RUNS_BEFORE_MOVING
from tests.opencl.support import assert_close, sample
from tests.support import placed_on

X = sample((2, 8))


def layers(x, count):
    for seed in range(count):
        x = x @ sample((8, 8), seed=seed) * np.float32(0.3)
    return x


def places_in_each_run(function, **options):
    g = gk.Graph()
    g.output(function(g.input("x", "float[2,8]")), "y")
    session, places, results = gk.Session(gk.Model(g), gk.SessionOptions(**options)), [], []
    for _ in range(RUNS_BEFORE_MOVING + 2):
        results.append(session.run([X])["y"])
        places.append(placed_on(session))
    assert_close(results[-1], results[0])
    return places


def test_many_small_nodes_move_to_the_device():
    places = places_in_each_run(lambda x: layers(x, 12))
    assert places == [{"numpy"}] * RUNS_BEFORE_MOVING + [{"opencl"}] * 2


def scattered(x):
    for _ in range(6):
        x = layers(x, 1).cast("bfloat16").cast("float32")
    return x


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (lambda x: layers(x, 3), {}),
        (lambda x: layers(x, 12), {"math_shortcuts": False}),
        (scattered, {}),
    ],
    ids=["few nodes", "no shortcuts", "many regions"],
)
def test_others_stay_with_numpy(function, options):
    assert places_in_each_run(function, **options)[-1] == {"numpy"}
