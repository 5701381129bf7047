"""Properties of an operator that its signature does not state."""

import enum


class Trait(enum.Flag):
    """What passes, conversions and providers may assume of an operator. Join them with `|`."""

    NONE = 0
    ELEMENTWISE = enum.auto()
    """Each output element depends only on the input elements at its own position."""
    BROADCASTS = enum.auto()
    """Its inputs stretch to one shape, lined up from the last axis unless OLD_BROADCAST."""
    OLD_BROADCAST = enum.auto()
    """Only the second input stretches, and not from the last axis, as before opset 7."""
    COMMUTATIVE = enum.auto()
    """Two inputs may change places, unless a node of an OLD_BROADCAST version broadcasts."""
    RESHAPES = enum.auto()
    """It gives its first input's elements, in their order, under another shape."""
    REDUCES = enum.auto()
    """It folds the axes that its argument `axes` names, and takes `keepdims`."""
    RECURRENT = enum.auto()
    """It has the inputs and the `layout` of RNN."""
    RANDOM = enum.auto()
    """It draws random numbers."""
    RANDOM_IN_TRAINING = enum.auto()
    """It draws random numbers if `training_mode` is true or, in old opsets, `is_test` false."""
    CONTROL_FLOW = enum.auto()
    """It runs the graphs that it holds."""
    DATA_DEPENDENT_SHAPE = enum.auto()
    """Its output shapes are known only once it has run."""
    BOUNDED_BY_INPUT = enum.auto()
    """Whatever the data, it gives at most an index on each axis for each element of its input."""
    GROWS_STRINGS = enum.auto()
    """Its strings are longer than its inputs', so no shape tells the size of its result."""
    READS_ONLY_SHAPE = enum.auto()
    """Its result depends on its input's shape, and not on the elements."""
    DEQUANTIZES = enum.auto()
    """It widens weights that are stored narrow on purpose."""
    PREPARED = enum.auto()
    """Its kernel takes only the attributes, builds tables, and returns a function of the inputs."""
    BRANCHES = enum.auto()
    """Each of its operations decides what to read next, so it is far slower than arithmetic."""
    OLD_MEANING = enum.auto()
    """Later versions compute something else from the same arguments."""
    INFERS_UNTYPED = enum.auto()
    """Its rule is called even when an input has no type."""
