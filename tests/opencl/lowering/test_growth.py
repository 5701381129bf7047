"""Planning a wide graph takes work in proportion to its size. Calls are counted, not seconds."""

import cProfile
import pstats

import numpy as np
import pytest

import graphkit as gk
from tests.opencl.support import opencl_session
from tests.support import placed_on


def concats_that_share_an_input(g, n):
    x = g.input("x", "float[2]")
    for index in range(n):
        g.output(g.op.Concat(g.input(f"a{index}", "float[2]"), x, axis=0).relu())


def concat_of_many(g, n):
    parts = g.input("x", f"float[{n}]").split(n)
    g.output(g.op.Concat(*[part.relu() for part in parts], axis=0))


def sum_of_many_that_are_all_alive(g, n):
    x = g.input("x", "float[2,2]")
    g.output(g.op.Sum(*[(x * np.float32(index + 2)).softmax() for index in range(n)]))


def attentions_that_share_scaled_queries(g, n):
    q = g.input("q", "float[2,2]") * np.float32(0.5)
    for index in range(n):
        k = g.input(f"k{index}", "float[2,2]")
        g.output((q @ k).softmax() @ k)


def calls_in_the_first_run(build, n):
    g = gk.Graph()
    build(g, n)
    session = opencl_session(gk.Model(g))
    profiler = cProfile.Profile()
    profiler.runcall(session.run, [np.ones(value.shape, np.float32) for value in session.inputs])
    assert placed_on(session) == {"opencl"}
    return pstats.Stats(profiler).total_calls


@pytest.mark.parametrize(
    "build",
    [
        concats_that_share_an_input,
        concat_of_many,
        sum_of_many_that_are_all_alive,
        attentions_that_share_scaled_queries,
    ],
)
def test_ten_times_the_width_takes_about_ten_times_the_calls(build):
    _, small, large = (calls_in_the_first_run(build, n) for n in (100, 100, 1000))
    assert large <= 11.5 * small
