"""Large weights are read into memory of their own."""

import mmap

import numpy as np
import pytest

import graphkit as gk


@pytest.mark.parametrize("may_map", [True, False])
def test_a_large_weight_is_aligned_read_only_and_outlives_its_file(tmp_path, monkeypatch, may_map):
    weights = np.arange(100_001, dtype=np.float64)
    g = gk.Graph()
    g.output(g.input("x", "double") + g.initializer("w", weights))
    path = tmp_path / "model.onnx"
    gk.Model(g).save(path)

    def refuse(*arguments, **keywords):
        raise OSError("too many mappings")

    if not may_map:
        monkeypatch.setattr(mmap, "mmap", refuse)
    loaded = gk.load(path).graph["w"].value
    path.write_bytes(b"")
    np.testing.assert_array_equal(loaded, weights)
    assert loaded.flags.aligned
    with pytest.raises(ValueError, match="WRITEABLE"):
        loaded.setflags(write=True)
