"""How models, sessions and their parts pickle, and how the pickles of earlier releases load."""

from graphkit.pickling import released  # noqa: F401  (importing restores the old names)
from graphkit.pickling.kinds import reduce_model, reduce_session, restore_pickled

__all__ = ["reduce_model", "reduce_session", "restore_pickled"]
