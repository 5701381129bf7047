"""The tuner's choices on disk: one small file for each device, driver and kernel family."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import TYPE_CHECKING

import attrs

from graphkit.providers.opencl.codegen.targets import Target, Tiles, choose_target
from graphkit.providers.opencl.device import disk_cache

if TYPE_CHECKING:
    from graphkit.providers.opencl.device.driver import Device

_VERSIONS = {"cpu": 1, "gpu": 2}
"""Raise a family's when its kernels change so much that earlier choices no longer hold."""

_PRODUCT_TILES = {
    ("cpu", 16): ((4, 3), (6, 2), (5, 2), (4, 2), (3, 4)),
    ("cpu", 32): ((6, 4), (8, 3), (12, 2), (8, 2), (4, 4)),
    ("gpu", 16): ((8, 2), (4, 2), (8, 1), (4, 4), (4, 1)),
}
_ATTENTION_ROWS = {("cpu", 16): (4, 5, 6), ("cpu", 32): (8, 6, 12)}


def product_tiles(target: Target) -> list[tuple[int, int]]:
    """The rows and vectors that a matrix product's tile may have, the target's own first."""
    listed = _PRODUCT_TILES.get((target.family, target.registers), ())
    return list(dict.fromkeys([(target.tiles.rows, target.tiles.vectors), *listed]))


def attention_rows(target: Target) -> list[int]:
    """The rows that the attention kernel's tile may have, the target's own first."""
    listed = _ATTENTION_ROWS.get((target.family, target.registers), ())
    return list(dict.fromkeys([target.tiles.attention_rows, *listed]))


def tuned_target(device: Device) -> Target:
    """The table's target for a device, with the tuner's choices if it has left sound ones."""
    target = choose_target(device.capabilities)
    try:
        entry = json.loads(disk_cache.read(_file_name(device, target)) or b"{}")
        tiles, explicit_fma = Tiles(**entry["tiles"]), entry["explicit_fma"]
    except (RecursionError, ValueError, LookupError, TypeError):
        return target
    is_sound = (
        all(type(size) is int for size in attrs.astuple(tiles))
        and (tiles.rows, tiles.vectors) in product_tiles(target)
        and tiles.attention_rows in attention_rows(target)
        and isinstance(explicit_fma, bool)
    )
    return attrs.evolve(target, tiles=tiles, explicit_fma=explicit_fma) if is_sound else target


def save_target(device: Device, target: Target) -> Path | None:
    """Keep a target's choices for later processes. None if the cache cannot be written."""
    entry = {
        "for": _identity(device, target),
        "tiles": attrs.asdict(target.tiles),
        "explicit_fma": target.explicit_fma,
    }
    return disk_cache.write(_file_name(device, target), f"{json.dumps(entry, indent=2)}\n".encode())


def _identity(device: Device, target: Target) -> list[str]:
    return [device.name, device.platform, device.driver_version, target.name]


def _file_name(device: Device, target: Target) -> str:
    digest = hashlib.blake2b(json.dumps(_identity(device, target)).encode(), digest_size=8)
    return f"tuning-v{_VERSIONS[target.family]}/{digest.hexdigest()}.json"
