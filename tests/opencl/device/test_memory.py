import gc
import weakref

from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.device.memory import WeightCache
from graphkit.types import FLOAT32, Tensor


def test_a_weight_leaves_the_cache_with_its_tensor():
    cache, tensor = WeightCache(), Tensor.copy_of([1.0])
    view = cache.get("key", [tensor], lambda: View.new((1,), FLOAT32))
    assert cache.get("key", [tensor], lambda: None) is view
    storage = weakref.ref(view.storage)
    del view, tensor
    gc.collect()
    assert storage() is None
