"""At run time `g.op` finds operators by name; `op_stubs.pyi` lists them for editors."""


class Operators:
    """The base of `OpBuilder`."""

    __slots__ = ()
