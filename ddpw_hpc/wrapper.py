"""Wrapper and `@wrapper`, in the module that DDPW keeps them in."""

from .api.wrapper import Wrapper, wrapper

__all__ = ["Wrapper", "wrapper"]
