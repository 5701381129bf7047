"""The OpenCL provider. Importing it does not start OpenCL."""

from graphkit.providers.opencl.device.discovery import DeviceInfo, devices
from graphkit.providers.opencl.provider import OpenCLProvider

__all__ = ["DeviceInfo", "OpenCLProvider", "devices"]
