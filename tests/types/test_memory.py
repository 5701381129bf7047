import mmap

import numpy as np
import pytest

from graphkit.types.memory import release_pages

SIZE = 9 << 20


class Watched(mmap.mmap):
    def madvise(self, advice, start, length):
        self.released.append(range(start, min(start + length, len(self))))
        super().madvise(advice, start, length)


def mapped(tmp_path, access):
    path = tmp_path / "weights"
    path.write_bytes(bytes([7]) * SIZE)
    with path.open("rb") as file:
        mapping = Watched(file.fileno(), 0, access=access)
    mapping.released = []
    return mapping, np.frombuffer(mapping, np.uint8)


@pytest.mark.skipif(not hasattr(mmap, "MADV_DONTNEED"), reason="the system cannot release pages")
def test_many_small_arrays_are_released_together(tmp_path):
    mapping, contents = mapped(tmp_path, mmap.ACCESS_READ)
    for part in np.array_split(contents, 101):
        release_pages(part)
    assert len(mapping.released) == 2
    assert (mapping.released[0].start, mapping.released[-1].stop) == (0, SIZE)
    assert (contents == 7).all()


def test_pages_that_were_written_stay(tmp_path):
    _, contents = mapped(tmp_path, mmap.ACCESS_COPY)
    contents[:] = 1
    release_pages(contents)
    assert (contents == 1).all()
