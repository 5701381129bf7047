"""Which kernels suit a device: their family, vector width and tile sizes."""

from __future__ import annotations

import os
import platform

import attrs

from graphkit.errors import DeviceError

KERNELS_VARIABLE = "GRAPHKIT_OPENCL_KERNELS"
_LARGEST_GROUP = 256


@attrs.frozen
class Tiles:
    """The result vectors that one work-item keeps in registers."""

    rows: int
    vectors: int
    attention_rows: int = 4


@attrs.frozen
class Capabilities:
    """What a driver says about a device."""

    is_cpu: bool
    native_width: int
    compute_units: int
    max_group_size: int
    local_memory: int
    has_double: bool
    explicit_fma: bool
    dot_widths: int = 0
    """The sum of the vector widths at which a CPU has dot products of bytes."""


@attrs.frozen
class Target:
    """Everything that kernel sources and launch sizes depend on."""

    name: str
    family: str
    width: int
    registers: int
    tiles: Tiles
    compute_units: int = 1
    group_size: int = 1
    local_memory: int = 0
    has_double: bool = False
    explicit_fma: bool = False
    has_byte_dot: bool = False

    @property
    def preamble(self) -> str:
        """The definitions that start each program."""
        lines = [f"W {self.width}", f"GROUP {self.group_size}", f"FAMILY_{self.family.upper()}"]
        if self.has_double:
            lines.append("HAS_DOUBLE")
        if self.explicit_fma:
            lines.append("EXPLICIT_FMA")
        if self.has_byte_dot:
            lines.append("HAS_BYTE_DOT")
        return "".join(f"#define {line}\n" for line in lines)


_TARGETS = {
    target.name: target
    for target in (
        Target("avx512", "cpu", width=16, registers=32, tiles=Tiles(6, 4, attention_rows=8)),
        Target("avx2", "cpu", width=8, registers=16, tiles=Tiles(4, 3)),
        Target("neon", "cpu", width=4, registers=32, tiles=Tiles(6, 4, attention_rows=8)),
        Target("narrow", "cpu", width=4, registers=16, tiles=Tiles(4, 2)),
        Target("gpu", "gpu", width=4, registers=16, tiles=Tiles(8, 2)),
    )
}


def choose_target(device: Capabilities) -> Target:
    """The table's row for a device, or the row that the environment variable names."""
    name = os.environ.get(KERNELS_VARIABLE, "").lower() or ("cpu" if device.is_cpu else "gpu")
    if name == "cpu":
        name = _cpu_name(device.native_width)
    if name not in _TARGETS:
        raise DeviceError(f"{KERNELS_VARIABLE} is {name!r}; use cpu, {', '.join(_TARGETS)}.")
    row = _TARGETS[name]
    return attrs.evolve(
        row,
        compute_units=device.compute_units,
        group_size=1 if row.family == "cpu" else group_within(device.max_group_size),
        local_memory=device.local_memory,
        has_double=device.has_double,
        explicit_fma=device.explicit_fma,
        has_byte_dot=row.family == "cpu" and bool(device.dot_widths & row.width),
    )


def group_within(limit: int) -> int:
    """The work-items in a GPU's groups, where there may be at most `limit`."""
    return 1 << (min(limit, _LARGEST_GROUP).bit_length() - 1)


def _cpu_name(native_width: int) -> str:
    if native_width >= 16:
        return "avx512"
    if native_width >= 8:
        return "avx2"
    return "neon" if platform.machine().lower() in ("arm64", "aarch64") else "narrow"
