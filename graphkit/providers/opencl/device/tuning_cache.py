"""The tuner's choices on disk: one small file for each device, driver and kernel family."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
import platformdirs

from graphkit.providers.opencl.codegen.targets import Target, Tiles, choose_target

if TYPE_CHECKING:
    from graphkit.providers.opencl.device.driver import Device

CACHE_VARIABLE = "GRAPHKIT_CACHE_DIR"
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
        paths = [_path(device, target, folder) for folder in _folders()]
        entry = json.loads(next(filter(Path.exists, paths), paths[0]).read_bytes())
        tiles, explicit_fma = Tiles(**entry["tiles"]), entry["explicit_fma"]
    except (OSError, RuntimeError, ValueError, LookupError, TypeError):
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
    with contextlib.suppress(OSError, RuntimeError):
        path = _path(device, target, _folders()[0])
        path.parent.mkdir(parents=True, exist_ok=True)
        # Renamed into place, so that another process never reads half a file.
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder) / path.name
            draft.write_text(json.dumps(entry, indent=2) + "\n", encoding="utf-8")
            return draft.replace(path)
    return None


def _identity(device: Device, target: Target) -> list[str]:
    return [device.name, device.platform, device.driver_version, target.name]


def _path(device: Device, target: Target, folder: Path) -> Path:
    digest = hashlib.blake2b(json.dumps(_identity(device, target)).encode(), digest_size=8)
    return folder / f"tuning-v{_VERSIONS[target.family]}" / f"{digest.hexdigest()}.json"


def _folders() -> list[Path]:
    """Where choices are looked for; the first gets new ones. RuntimeError if there is no home."""
    if named := os.environ.get(CACHE_VARIABLE):
        return [Path(named)]
    # Version 0.1 kept them here on every platform.
    former = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "graphkit"
    return [platformdirs.user_cache_path("graphkit", appauthor=False), former]
