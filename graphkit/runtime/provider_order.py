"""A session's providers: those that were listed, or the default three."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from graphkit.errors import DeviceError, GraphError, suggest
from graphkit.ir import Node
from graphkit.ops import OpSchema
from graphkit.providers.base import Provider
from graphkit.providers.control_flow import is_control_flow
from graphkit.providers.numpy import NumpyProvider
from graphkit.providers.reference import ReferenceProvider
from graphkit.runtime.context import LOGGER
from graphkit.runtime.settings import SessionOptions

if TYPE_CHECKING:
    from graphkit.providers.opencl import DeviceInfo, OpenCLProvider

OPENCL = "opencl"
ProviderList = Sequence[str | Provider]

_HOST_PROVIDERS: Mapping[str, Callable[[], Provider]] = {
    "numpy": NumpyProvider,
    "reference": ReferenceProvider,
}
_NAMES = (OPENCL, *_HOST_PROVIDERS)


class ProviderOrder:
    """The providers in order of priority. By default OpenCL starts only when it is worth it."""

    def __init__(self, listed: ProviderList | None, options: SessionOptions) -> None:
        self.listed, self.options = listed, options
        self._opencl: OpenCLProvider | None = None
        self._known: set[OpSchema] = set()
        self.pins = {k: v.name if isinstance(v, Provider) else v for k, v in options.pin.items()}
        """The name of the one provider for some nodes, by label."""
        self.may_add_opencl = listed is None
        self._wants_opencl = options.device not in (None, "cpu") or OPENCL in self.pins.values()
        if listed is None:
            pinned = [each for each in options.pin.values() if isinstance(each, Provider)]
            listed = [*dict.fromkeys(pinned), *_HOST_PROVIDERS]
            if self._wants_opencl:
                self.opencl()
        entries = [listed] if isinstance(listed, (str, Provider)) else listed
        self._providers = list(map(self._make, entries))
        if not self._providers:
            raise GraphError(
                "The list of providers is empty; leave it out to get the default ones."
            )
        for label, name in self.pins.items():
            if name not in self.names:
                raise GraphError(
                    f"Node {label!r} is pinned to {name!r}, "
                    f"which is not among the providers {self.names}."
                )

    @property
    def names(self) -> list[str]:
        """The providers that may run nodes."""
        return [OPENCL] * self.may_add_opencl + [provider.name for provider in self._providers]

    @property
    def prefers_opencl(self) -> bool:
        """Whether OpenCL is offered work first and numpy next, with no node pinned."""
        return self.names[:2] == [OPENCL, NumpyProvider.name] and not self.pins

    @property
    def are_built_in(self) -> bool:
        """Whether no provider is a user's object."""
        return all(
            p is self._opencl or type(p) in _HOST_PROVIDERS.values() for p in self._providers
        )

    @property
    def device(self) -> DeviceInfo | None:
        """The device of the OpenCL provider, once it has started and while it may run nodes."""
        return self._opencl.device if self._opencl and OPENCL in self.names else None

    @property
    def may_move_work(self) -> bool:
        """Whether work that began on numpy may go on with OpenCL, which rounds differently."""
        return self.may_add_opencl and not self._wants_opencl and self.options.math_shortcuts

    def for_work(self, is_worth_a_device: bool) -> list[Provider]:
        """The providers to offer some work to."""
        if self.may_add_opencl and (is_worth_a_device or self._wants_opencl):
            return [self.opencl(), *self._providers]
        return self._providers

    def opencl(self) -> OpenCLProvider:
        """The session's OpenCL provider, started now if need be; DeviceError if none works."""
        if self._opencl is None:
            # Sessions that stay on the host need not pay for importing it.
            from graphkit.providers.opencl import OpenCLProvider

            options = self.options
            self._opencl = OpenCLProvider(options.device, options.arena, options.math_shortcuts)
        return self._opencl

    def keeps_opencl_after(self, error: DeviceError) -> bool:
        """Let the host take over work that failed, or raise `error` if OpenCL was asked for.

        If the device is missing or lost, the host takes over all later work too.
        """
        if self.listed is not None or OPENCL in self.pins.values():
            raise error
        if self.may_add_opencl and self._opencl is not None and not self._opencl.is_lost():
            _warn_once(f"Running on numpy instead of OpenCL, only for what failed. {error}")
            return True
        if self.may_add_opencl:
            self.may_add_opencl = False
            _warn_once(f"Running on numpy instead of OpenCL. {error}")
        return False

    def without_opencl(self) -> ProviderOrder:
        """The default providers, less OpenCL."""
        order = copy.copy(self)
        order.may_add_opencl = False
        return order

    def should_expand(self, node: Node, schema: OpSchema | None) -> bool:
        """Whether a node is better run as the function body that defines it, if it has one."""
        if schema is None or schema.kernel is None:
            return not is_control_flow(node)
        return not self.knows(node, schema)

    def knows(self, node: Node, schema: OpSchema | None) -> bool:
        """Whether any provider might take a node of this schema."""
        if schema is not None and schema in self._known:
            return True
        for provider in self._providers:
            if provider.knows(node):
                if schema is not None:
                    self._known.add(schema)
                return True
        return False

    def _make(self, entry: str | Provider) -> Provider:
        if isinstance(entry, str) and entry in _NAMES:
            return self.opencl() if entry == OPENCL else _HOST_PROVIDERS[entry]()
        if isinstance(entry, Provider):
            return entry
        raise GraphError(
            f"{entry!r} is not a provider; give {', '.join(map(repr, _NAMES))} "
            f"or a gk.Provider object.{suggest(str(entry), _NAMES)}"
        )


@functools.lru_cache(maxsize=64)
def _warn_once(message: str) -> None:
    LOGGER.warning("%s", message)
