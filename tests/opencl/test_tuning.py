import json

import attrs
import numpy as np
import pytest

from graphkit.providers.opencl import tuning
from graphkit.providers.opencl.codegen.targets import choose_target
from graphkit.providers.opencl.device.discovery import open_device
from graphkit.providers.opencl.device.tuning_cache import product_tiles, save_target, tuned_target
from tests.opencl.support import Cases, profile


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHKIT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def opened():
    return open_device(None)[1]


def other_target(opened):
    table = choose_target(opened.capabilities)
    rows, vectors = product_tiles(table)[1]
    return attrs.evolve(table, tiles=attrs.evolve(table.tiles, rows=rows, vectors=vectors))


def test_tuning_keeps_the_fastest_variant_that_is_right(opened, monkeypatch):
    """The clock is replaced, so that the winner is known: a wrong variant would be faster."""
    table, wanted = choose_target(opened.capabilities), other_target(opened).tiles
    sizes = [(tiles.rows, tiles.vectors) for tiles in (table.tiles, wanted)]
    monkeypatch.setattr(tuning, "product_tiles", lambda target: [*sizes, (1, 1)])
    monkeypatch.setattr(tuning, "attention_rows", lambda target: [table.tiles.attention_rows])
    time_once, compile_ = tuning._Variant.time_once, tuning._Variant.compile

    def timed(variant):
        time_once(variant)
        variant.seconds = {wanted.rows: 2, 1: 1}.get(variant.target.tiles.rows, 3)

    def miscompiled(variant, graph):
        if variant.target.tiles.rows == 1:
            variant._feeds[0].copy_from(np.zeros(variant._feeds[0].shape, np.float32))
            variant._resources.target = table  # Spares building one more program.
        return compile_(variant, graph)

    monkeypatch.setattr(tuning, "_ROUNDS", 1)
    monkeypatch.setattr(tuning._Variant, "time_once", timed)
    monkeypatch.setattr(tuning._Variant, "compile", miscompiled)
    steps = []
    outcome = tuning.tune(progress=lambda done, total: steps.append((done, total)))
    assert steps == [(done, 6) for done in range(1, 7)]
    assert outcome.choices == attrs.asdict(wanted) | {"explicit_fma": table.explicit_fma}
    assert outcome.speedups == {"matmul": 1.5, "attention": 1}
    assert outcome.path.is_file()
    assert tuned_target(opened) == other_target(opened)


def test_later_sessions_use_the_cached_choice(opened):
    cases = Cases()
    # Large enough for a GPU's largest block, which is the one that is tuned.
    cases.add(cases.op.MatMul(cases.random(1021, 19), cases.weight(19, 1013)))

    def kernels():
        events = profile(cases.model, cases.feeds)
        return {event.get("args", {}).get("kernel") for event in events}

    before = kernels()
    save_target(opened, other_target(opened))
    assert kernels() != before
    cases.check()


def test_a_choice_holds_for_one_driver_and_family(opened, monkeypatch):
    monkeypatch.setenv("GRAPHKIT_OPENCL_KERNELS", "avx2")
    save_target(opened, other_target(opened))
    with monkeypatch.context() as patch:
        patch.setattr(opened, "driver_version", "newer")
        assert tuned_target(opened) == choose_target(opened.capabilities)
    monkeypatch.setenv("GRAPHKIT_OPENCL_KERNELS", "narrow")
    assert tuned_target(opened) == choose_target(opened.capabilities)


def test_a_corrupt_cache_is_ignored(opened):
    path = save_target(opened, other_target(opened))
    entry = json.loads(path.read_text())
    wrong = [[], {}, entry | {"explicit_fma": "yes"}, entry | {"tiles": 3}]
    for rows in (0, 10**6, float(entry["tiles"]["rows"]), "1); }", None):
        wrong.append(entry | {"tiles": entry["tiles"] | {"rows": rows}})
    texts = [json.dumps(each).encode() for each in wrong]
    for text in [b"", b"\xff\x00", b"[" * 100_000, path.read_bytes()[:40], *texts]:
        path.write_bytes(text)
        assert tuned_target(opened) == choose_target(opened.capabilities)


def test_an_unwritable_cache_is_harmless(opened, cache):
    cache.write_text("a file is in the folder's place")
    assert save_target(opened, other_target(opened)) is None
    assert tuned_target(opened) == choose_target(opened.capabilities)
