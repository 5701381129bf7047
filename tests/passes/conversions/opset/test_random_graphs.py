import contextlib
import random

import pytest

import graphkit as gk
from tests.passes.conversions.opset.oracle import (
    NEWEST,
    REFUSALS,
    assert_equal_outputs,
    checked_session,
)
from tests.passes.conversions.opset.random_graphs import random_model


def compared_runs(seed):
    """Takes a random model to two other opsets in turn, and counts the runs that it compared."""
    generator = random.Random(seed)
    start, *stops = (generator.randint(7, NEWEST) for _ in range(3))
    model, all_feeds = random_model(seed, generator.choice([start, NEWEST]))
    runs, count = [], 0
    with contextlib.suppress(*REFUSALS):
        original = checked_session(model)
        for feeds in all_feeds:
            with contextlib.suppress(*REFUSALS):
                runs.append((feeds, original.run(None, feeds)))
    for version in stops if runs else ():
        try:
            model.convert_opset(version)
        except gk.GraphError:
            continue
        converted = checked_session(model)
        for feeds, expected in runs:
            assert_equal_outputs(converted.run(None, feeds), expected)
        count += len(runs)
    return count


@pytest.mark.parametrize("first", range(0, 600, 100))
def test_a_conversion_is_right_or_refused(first):
    assert sum(map(compared_runs, range(first, first + 100))) > 300
