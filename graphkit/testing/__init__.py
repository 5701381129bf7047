"""Tools for testing code that reads, changes or runs models.

None of it needs pytest, whose plugin adds the fixtures `gk_provider` and `gk_snapshot`. Only
`strategies` needs hypothesis, and it is imported on first use.
"""

import importlib
from typing import TYPE_CHECKING

from graphkit.analysis.feeds.generation import generate_feeds
from graphkit.testing._assertions import assert_equivalent, assert_same_structure
from graphkit.testing._cases import export_test_case, load_test_case
from graphkit.testing._minimize import minimize
from graphkit.testing._models import single_op
from graphkit.testing._rewrites import Counterexample, check_rewrite
from graphkit.testing._snapshots import assert_matches_snapshot

if TYPE_CHECKING:
    from graphkit.testing import strategies as strategies
else:

    def __getattr__(name: str) -> object:
        if name != "strategies":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(f"{__name__}.strategies")


__all__ = [
    "Counterexample",
    "assert_equivalent",
    "assert_matches_snapshot",
    "assert_same_structure",
    "check_rewrite",
    "export_test_case",
    "generate_feeds",
    "load_test_case",
    "minimize",
    "single_op",
]
