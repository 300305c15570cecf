"""Platform and Device, in the module that DDPW keeps them in."""

from .spec.device import Device
from .spec.platform import Platform

__all__ = ["Device", "Platform"]
