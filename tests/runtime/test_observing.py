import json
from pathlib import Path

import pytest

import graphkit as gk


def make_session(provider="numpy", **options):
    g = gk.Graph()
    x = g.input("x", "float[N,2]")
    g.output(g.op.Softmax(g.op.MatMul(x, [[1.0, 2.0], [3.0, 4.0]], name="dense"), name="soft"))
    return gk.Model(g).into_session(gk.SessionOptions(**options), [provider])


def names(events, category):
    return [event["name"] for event in events if event["cat"] == category]


def test_a_profile_is_a_chrome_trace(provider, tmp_path):
    session = make_session(provider, profile=True, profile_prefix=tmp_path / "trace")
    for _ in range(2):
        session.run([[[1, 2]]])
    path = Path(session.end_profiling())
    events = json.loads(path.read_text())
    assert path.name.startswith("trace")
    assert all(e["ph"] == "X" and e["dur"] >= 0 and {"ts", "pid", "tid"} <= set(e) for e in events)
    assert names(events, "session") == ["model_loading", "session_initialization", "planning"]
    assert names(events, "run") == ["model_run"] * 2
    assert names(events, "kernel") == ["dense", "soft"] * 2
    assert bool(names(events, "transfer")) == (provider == "opencl")


def test_profiling_can_start_later_and_again(provider, tmp_path):
    session = make_session(provider)
    session.run([[[1, 2]]])
    paths = set()
    for _ in range(2):
        session.start_profiling(tmp_path / "late")
        session.run([[[1, 2]]])
        paths.add(session.end_profiling())
    assert [names(json.loads(Path(path).read_text()), "kernel") for path in paths] == [
        ["dense", "soft"]
    ] * 2
    with pytest.raises(gk.RunError, match="Profiling is off"):
        session.end_profiling()


def test_a_verbose_session_logs_each_planning_once(caplog):
    session = make_session(log_id="mine", verbosity=1)
    for feed in ([[1, 2]], [[3, 4]], [[1, 2], [3, 4]]):
        session.run([feed])
    assert all(
        record.name == "graphkit" and "[mine]" in record.message for record in caplog.records
    )
    assert caplog.text.count("plan size 2 nodes") == 2


def test_one_run_can_be_verbose_and_tagged(caplog):
    session = make_session()
    session.run([[[1, 2]]])
    assert not caplog.records
    session.run([[[1, 2]]], options=gk.RunOptions(tag="request 7", verbosity=1))
    assert "[request 7]" in caplog.text
