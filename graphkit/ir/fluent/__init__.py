"""The operators and snake_case methods of `Outlet`."""


class FluentOutlet:
    """What `Outlet` inherits its fluent methods from."""

    __slots__ = ()
