import numpy as np
import pytest

from tests.ops.oracle import check, run_kernel, sample

CLOSE = {"rtol": 1e-4, "atol": 2e-4}


@pytest.mark.parametrize(
    ("parts", "attrs"), [(1, {}), (1, {"onesided": 1}), (2, {"inverse": 1}), (2, {"axis": -2})]
)
@pytest.mark.parametrize("length", [None, np.array(4), np.array(9)])
def test_dft(parts, attrs, length):
    check("DFT", 17, sample(2, 6, 5, parts), length, **CLOSE, **attrs)


@pytest.mark.parametrize("onesided", [0, 1])
def test_stft(onesided):
    check("STFT", 17, sample(2, 40, 1), np.array(3), sample(8), onesided=onesided, **CLOSE)


@pytest.mark.parametrize("op_type", ["HannWindow", "HammingWindow", "BlackmanWindow"])
@pytest.mark.parametrize("periodic", [0, 1])
def test_windows(op_type, periodic):
    check(op_type, 17, np.array(11), periodic=periodic)


@pytest.mark.parametrize(
    ("sizes", "edges"), [((80, 400, 16000), (0, 8000)), ((12, 255, 22050), (125, 7600))]
)
def test_mel_weight_matrix(sizes, edges):
    check("MelWeightMatrix", 17, *map(np.array, sizes), *(np.array(e, np.float32) for e in edges))


def test_errors():
    with pytest.raises(ValueError, match="last axis holds the complex parts"):
        run_kernel("DFT", 20, sample(1, 4, 2), None, np.array(-1))
    with pytest.raises(ValueError, match="needs a real signal"):
        run_kernel("DFT", 20, sample(1, 4, 2), onesided=1)
    with pytest.raises(ValueError, match="a frame of 8 does not fit in a signal of 4"):
        run_kernel("STFT", 17, sample(1, 4, 1), np.array(1), sample(8))
