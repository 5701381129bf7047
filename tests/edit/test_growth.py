"""Work is counted in executed lines, so that these hold on any machine."""

import sys

import pytest

import graphkit as gk


def with_outputs(count, compute=lambda x: x.relu()):
    g = gk.Graph()
    x = g.input("x", "float[2]")
    for index in range(count):
        g.output(compute(x), f"y{index}")
    return gk.Model(g)


def compose_with_equal_names(count):
    first, second = with_outputs(count), with_outputs(count)
    return lambda: gk.compose(first, second, {})


def compose_with_many_connections(count):
    g = gk.Graph()
    for index in range(count):
        g.output(g.input(f"y{index}", "float[2]").relu(), f"z{index}")
    first, second = with_outputs(count), gk.Model(g)
    return lambda: gk.compose(first, second)


def rewrite_the_inputs_of_one_node(count):
    g = gk.Graph()
    x = g.input("x", "float[2]")
    g.output(g.op.Sum(*[x.tanh() for _ in range(count)]))
    model = gk.Model(g)
    return lambda: model.rewrite(lambda x: x.tanh(), lambda x: x.relu().exp())


def rewrite_the_readers_of_one_node(count):
    g = gk.Graph()
    for part in g.input("x", f"float[{count}]").split(count):
        g.output(part.tanh())
    model = gk.Model(g)
    return lambda: model.rewrite(lambda x: x.tanh(), lambda x: x.relu().exp())


def optimize_every_output(count):
    return with_outputs(count, lambda x: x.relu().identity()).optimize


def lines_run(work):
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize(
    "case",
    [
        compose_with_equal_names,
        compose_with_many_connections,
        rewrite_the_inputs_of_one_node,
        rewrite_the_readers_of_one_node,
        optimize_every_output,
    ],
)
def test_work_grows_in_step_with_a_graphs_width(case, monkeypatch):
    # A search of a list of outlets then counts too.
    monkeypatch.setattr(gk.Outlet, "__eq__", lambda self, other: self is other)
    case(4)()
    assert lines_run(case(400)) < 5.2 * lines_run(case(80))
