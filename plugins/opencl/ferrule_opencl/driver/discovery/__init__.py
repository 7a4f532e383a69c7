"""Finds OpenCL libraries and chooses a device. See docs/troubleshooting.md."""

from ferrule_opencl.driver.discovery.choice import Choice, choose_device

__all__ = ["Choice", "choose_device"]
