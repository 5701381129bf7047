"""ONNX Runtime's exceptions, under the name by which programs import them."""

from graphkit.errors import GraphkitError

__all__ = [
    "DeviceReset",
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoadCanceled",
    "ModelLoaded",
    "ModelRequiresCompilation",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
]


class Fail(GraphkitError):
    """A model could not be made ready, or a run failed or was stopped."""


class InvalidArgument(GraphkitError):
    """A feed, a name or an option is wrong, or a node was given values that it cannot take."""


class InvalidGraph(GraphkitError):
    """The model is not valid ONNX."""


class InvalidProtobuf(GraphkitError):
    """The file or the bytes are not a model."""


class NoSuchFile(GraphkitError):
    """There is no file at the model's path."""


class NotImplemented(GraphkitError):
    """No provider can run one of the nodes."""


class EPFail(GraphkitError):
    """A device that was insisted on is missing or broken."""


class RuntimeException(GraphkitError):
    """A node failed while running."""


class EngineError(GraphkitError):
    """Never raised; it is here for programs that list it."""


class ModelLoaded(GraphkitError):
    """Never raised; it is here for programs that list it."""


class NoModel(GraphkitError):
    """Never raised; it is here for programs that list it."""


class DeviceReset(GraphkitError):
    """Never raised; it is here for programs that list it."""


class ModelLoadCanceled(GraphkitError):
    """Never raised; it is here for programs that list it."""


class ModelRequiresCompilation(GraphkitError):
    """Never raised; it is here for programs that list it."""


class NotFound(GraphkitError):
    """Never raised; it is here for programs that list it."""
