"""A program written against a release keeps working."""

import json
from pathlib import Path

import pytest

from tests.released.surface import surface

RELEASES = sorted(Path(__file__).parent.glob("*/surface.json"))


@pytest.fixture(scope="module")
def today():
    return surface()


@pytest.fixture(params=RELEASES, ids=lambda path: path.parent.name)
def released(request):
    return json.loads(request.param.read_text())


def takes_every_call_of(new, old):
    """Whether parameters, as `surface` lists them, accept all that older ones did."""
    if old is None or new is None:
        return old is None
    old_positional = [each for each in old if not each.startswith((":", "**"))]
    if len(new) < len(old_positional) or not all(map(_stands_for, new, old_positional)):
        return False
    rest = new[len(old_positional) :]
    for parameter in old[len(old_positional) :]:
        heir = next((each for each in rest if _stands_for(each, parameter)), None)
        if heir is None:
            return False
        rest.remove(heir)
    return all("=" in each or each.startswith("*") for each in rest)


def _stands_for(new, old):
    if old.startswith("*") or new.startswith("*"):
        return new.count("*") == old.count("*")
    if new[0] in "/:" and new[0] != old[0]:
        return False
    new, old = new.lstrip("/:"), old.lstrip("/:")
    return new == old or new.startswith(f"{old}=")


@pytest.mark.parametrize(
    ("new", "holds"),
    [
        (["a", "b=1", ":c=2"], True),
        (["a=0", "b=1", "d=3", ":c=2", "**more"], True),
        (["a", "b=1", "c=2"], True),
        (["b=1", "a", ":c=2"], False),
        (["a", "b=2", ":c=2"], False),
        (["a", ":b=1", ":c=2"], False),
        (["a", "b=1"], False),
        (["a", "b=1", ":c=2", ":d"], False),
    ],
)
def test_what_counts_as_a_break(new, holds):
    assert takes_every_call_of(new, ["a", "b=1", ":c=2"]) is holds


def test_names_and_signatures_hold(released, today):
    assert sorted(released["names"].keys() - today["names"].keys()) == []
    changed = {
        name: (old, today["names"][name])
        for name, old in released["names"].items()
        if not takes_every_call_of(today["names"][name], old)
    }
    assert changed == {}


def test_commands_and_flags_hold(released, today):
    for command, flags in released["commands"].items():
        now = today["commands"][command]
        for flag, old in flags.items():
            new = now[flag]
            assert set(old["choices"]) <= set(new["choices"]), (command, flag)
            assert old["required"] >= new["required"], (command, flag)
            for fixed in ("values", "repeats", "default"):
                assert new[fixed] == old[fixed], (command, flag)
        assert [flag for flag in now.keys() - flags.keys() if now[flag]["required"]] == []


def test_passes_keep_their_names(released, today):
    assert set(released["passes"]) <= set(today["passes"])
