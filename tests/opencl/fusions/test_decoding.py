import numpy as np
import pytest

from graphkit.providers.opencl.device.discovery import open_device
from tests import decoder
from tests.opencl.support import (
    assert_close,
    check,
    launches,
    opencl_session,
    programs_built,
    run_onnxruntime,
    run_under_oclgrind,
    use_kernels,
)

STEPS = [(1, 1, 70), (2, 3, 5), (2, 150, 0), (1, 37, 66), (1, 1, 0)]


def assert_steps_agree(model, steps=STEPS):
    """Returns how many programs were built after the first step."""
    session, programs = opencl_session(model), set()
    for step in steps:
        feeds = decoder.step_feeds(model, *step)
        actual = session.run(feeds)
        assert set(session.placement.values()) <= {"plan", "opencl"}
        for name, expected in run_onnxruntime(model.to_proto(), feeds).items():
            assert_close(actual[name], expected, f"{name} {step}")
        programs.add(programs_built())
    return len(programs) - 1


def attention_launches(model, step=(1, 1, 9)):
    """The launches that do any of the work on queries, keys and values."""
    found = launches(model, decoder.step_feeds(model, *step))
    return [each for each in found if {"MatMul", "Neg", "Attention", "RotaryEmbedding"} & set(each)]


@pytest.mark.parametrize("is_optimized", [False, True])
def test_a_layer_at_any_size(family, is_optimized):
    model = decoder.layer(heads=6, depth=80, transpose=decoder.transposed_as_a_stack)
    model = model.optimize() if is_optimized else model
    assert assert_steps_agree(model) == 0
    fills_cores = open_device(None)[1].capabilities.compute_units <= 2
    assert len(attention_launches(model)) == (1 if family == "cpu" and fills_cores else 2)


@pytest.mark.parametrize(
    "form",
    [
        {"rotated": 4, "rotate": decoder.by_pair},
        {"interleaved": True, "heads": 11, "key_heads": 1},
        {"interleaved": True, "rotate": decoder.by_pair, "rotated": 6, "key_heads": 4},
    ],
    ids=lambda form: "-".join(form),
)
def test_other_forms(form):
    model = decoder.layer(**form)
    assert_steps_agree(model, STEPS[:2])
    assert len(attention_launches(model)) <= 2


def test_float16():
    model = decoder.layer(dtype=np.float16, hidden=-6e4)
    for step in [(1, 1, 70), (1, 9, 3)]:
        check(model, decoder.step_feeds(model, *step))


def test_a_key_is_skipped_only_if_no_score_could_outweigh_its_mask():
    model = decoder.layer(hidden=-1e4)
    feeds = decoder.step_feeds(model, 1, 150, 0)
    feeds["k"][0, 140] *= 2e4
    causal = check(model, feeds | {"seen": feeds["seen"] & (np.arange(150) != 140)}, 1e-3)["y"]
    assert (np.abs(causal[0, :, :100] - feeds["v"][0, 140].repeat(2, 0)[:, None]) < 1e-5).any()


def test_values_that_something_else_reads_are_still_computed():
    def score(scores, mask):
        present = scores.graph["past_v"].consumers[0].outputs[0]
        return scores + (mask + present.reduce_mean())

    model = decoder.layer(score=score, hidden=-1e4)
    assert_steps_agree(model, [(1, 3, 5)])
    for op_type in ("Neg", "Expand"):
        model = decoder.layer()
        model.graph.output(model.graph.find(op_type)[-1].outputs[0].relu(), "other")
        assert_steps_agree(model, STEPS[1:2])


@pytest.mark.parametrize("kernels", ["avx512", "gpu"])
def test_no_races_or_stray_accesses_under_oclgrind(kernels, monkeypatch):
    use_kernels(monkeypatch, kernels)
    run_under_oclgrind("tests.opencl.fusions.every_step")
