import re
import struct

import pytest

import graphkit as gk
from benchmarks import zoo
from tests.support import require_program


@pytest.mark.parametrize("name", zoo.RECIPES)
def test_every_model_fits_without_being_scaled_down(name):
    require_program("dot")
    source = gk.load(zoo.model(name)[0]).draw().dot
    picture = gk.Drawing(re.sub(r"\nsize=.*", "", source)).render("png")
    assert max(struct.unpack(">II", picture[16:24])) <= 4000


@pytest.mark.parametrize(("name", "layers"), [("dinov2", 12), ("distilbert-legacy", 6)])
def test_layers_are_drawn_once(name, layers):
    title = f"layer.0 to layer.{layers - 1}  \N{MULTIPLICATION SIGN}{layers}"
    assert title in gk.load(zoo.model(name)[0]).draw().dot
