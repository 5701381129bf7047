"""Partitioning, plans, binding and profiling."""

from graphkit.runtime.binding import HostArray, IOBinding
from graphkit.runtime.engine import Engine
from graphkit.runtime.feeds import Feeds
from graphkit.runtime.provider_order import ProviderList
from graphkit.runtime.settings import RunOptions, SessionOptions
from graphkit.runtime.snapshots.snapshot import ModelMetadata

__all__ = [
    "Engine",
    "Feeds",
    "HostArray",
    "IOBinding",
    "ModelMetadata",
    "ProviderList",
    "RunOptions",
    "SessionOptions",
]
