"""Winograd's method keeps the error bound of docs/opencl.md, and exact results stay exact."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import graphkit as gk
from tests.opencl.support import opencl_session, sample, use_kernels

SHAPE = (1, 16, 22, 23)
TRAINED = sample((20, 16, 3, 3))


@pytest.fixture(autouse=True)
def _cpu_kernels(monkeypatch):
    use_kernels(monkeypatch, "cpu")


@pytest.fixture
def convolve(tmp_path):
    """Gives a padded convolution's result, and whether Winograd's kernels computed it."""

    def run(x, weights, fed=False, **options):
        g = gk.Graph()
        image = g.input("x", x.dtype, x.shape)
        filters = g.input("w", weights.dtype, weights.shape) if fed else weights
        g.output(g.op.Conv(image, filters, pads=[1] * 4), "y")
        session = opencl_session(gk.Model(g), **options)
        session.start_profiling(str(tmp_path / "trace"))
        y = session.run([x, weights] if fed else [x])["y"]
        events = json.loads(Path(session.end_profiling()).read_text())
        return y, any("winograd" in event.get("args", {}).get("kernel", "") for event in events)

    return run


def windows(x):
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (1, 1), (1, 1)])
    return sliding_window_view(padded, (3, 3), axis=(2, 3))


def exact(x, weights):
    return np.einsum("ncyxij,ocij->noyx", windows(x), weights.astype(np.float64))


def allowed(x, weights):
    """The bound, which is zero wherever an output's window is."""
    largest_input = np.abs(windows(x)).max(axis=(1, 4, 5))[:, None]
    largest_weight = np.abs(weights).max(axis=(1, 2, 3))[:, None, None]
    return 2e-6 * x.shape[1] ** 0.5 * weights[0].size * largest_input * largest_weight


def images():
    noise = sample(SHAPE, seed=1)
    yield noise
    yield noise + 100
    for contrast in (5, 31, 33, 1e3, 1e7):
        spots = np.where(sample((1, 1, *SHAPE[2:]), seed=2) > 2, contrast, 1)
        yield noise * spots
        yield np.ones(SHAPE) * spots
        yield np.where(sample(SHAPE, seed=3) > 3, contrast, 1) * noise
    yield noise * (sample((1, 1, *SHAPE[2:]), seed=4) > 1.8)
    yield noise * np.geomspace(1e-5, 1e5, SHAPE[3])


@pytest.mark.parametrize("scale", [1e-28, 1e-8, 1, 1e12, 1e28])
@pytest.mark.parametrize("weights", [TRAINED, np.abs(TRAINED) + 10], ids=["mixed", "positive"])
def test_an_error_is_bounded_by_its_own_window(convolve, weights, scale):
    x = (np.concatenate(list(images())) * scale).astype(np.float32)
    y, by_winograd = convolve(x, weights)
    assert by_winograd
    assert (np.abs(y - exact(x, weights)) <= allowed(x, weights)).all()


@pytest.mark.parametrize("channels", [16, 512])
def test_the_bound_holds_where_errors_add_up_just_below_the_limit_of_contrast(convolve, channels):
    weights = np.abs(sample((16, channels, 3, 3))) + 10
    is_lit = np.indices((22, 23)) % 4 == 0
    planes = np.where([is_lit[0], is_lit[1], is_lit[0] & is_lit[1]], 31.9, 1)
    x = np.repeat(planes[:, None], channels, axis=1).astype(np.float32)
    y, by_winograd = convolve(x, weights)
    assert by_winograd
    assert (np.abs(y - exact(x, weights)) <= allowed(x, weights)).all()


def test_ordinary_tiles_do_take_the_shortcut_and_the_option_turns_it_off(convolve):
    x = sample(SHAPE)
    direct, by_winograd = convolve(x, TRAINED, math_shortcuts=False)
    assert not by_winograd
    assert np.mean(convolve(x, TRAINED)[0] != direct) > 0.5
    np.testing.assert_allclose(direct, exact(x, TRAINED), atol=5e-5)


@pytest.mark.parametrize("outlier", [np.nan, np.inf, np.finfo(np.float32).min])
def test_an_outlier_reaches_only_the_windows_that_hold_it(convolve, outlier):
    x = sample(SHAPE)
    expected = exact(x, TRAINED)
    x[0, 3, 9, 9] = x[0, 15, -1, -1] = outlier
    y, by_winograd = convolve(x, TRAINED)
    assert by_winograd
    is_reached = np.broadcast_to(~(np.abs(windows(x)).max(axis=(1, 4, 5)) < 9), y.shape)
    assert not (np.abs(y[is_reached]) < 1e30).any()
    np.testing.assert_allclose(y[~is_reached], expected[~is_reached], atol=2e-4)


def test_a_large_channel_with_small_weights_hides_no_outlier(convolve):
    x, weights = sample(SHAPE), TRAINED.copy()
    x[:, 0] *= 1e6
    weights[:, 0] /= 1e6
    x[0, 1, 9, 9] = 1e7
    y, by_winograd = convolve(x, weights)
    assert by_winograd
    np.testing.assert_allclose(y, exact(x, weights), rtol=1e-5, atol=2e-4)


@pytest.mark.parametrize(
    "weights",
    [
        np.ones((16, 16, 3, 3)),
        np.eye(16)[:, :, None, None] * np.outer([1, 2, 1], [1, 0, -1]) / 8,
        sample((16, 16, 3, 3), np.int32, low=-99, high=99),
    ],
    ids=["ones", "sobel", "integers"],
)
def test_hand_made_filters_give_exact_results(convolve, weights):
    x = sample(SHAPE, np.int32).astype(np.float32)
    # Also as one filter among trained ones.
    for bank in (weights, np.concatenate([weights[:1], TRAINED])):
        y, by_winograd = convolve(x, bank.astype(np.float32))
        assert not by_winograd
        np.testing.assert_array_equal(y[:, 0], exact(x, bank)[:, 0])


@pytest.mark.parametrize("odd", [np.inf, np.nan, 1e30])
def test_weights_that_are_extreme_or_unknown_are_convolved_directly(convolve, odd):
    weights = TRAINED.copy()
    weights[1, 1, 1, 1] = odd
    assert not convolve(sample(SHAPE), weights)[1]
    assert not convolve(sample(SHAPE), TRAINED, fed=True)[1]


def test_a_filter_of_zeros_stays_zero(convolve):
    y, by_winograd = convolve(sample(SHAPE), np.concatenate([0 * TRAINED[:1], TRAINED]))
    assert by_winograd
    assert not y[:, 0].any()
