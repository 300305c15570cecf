"""Helpers for modules, optimisers and samplers, under the names that DDPW gives them."""

from .training.functional import (
    average_params_grads,
    device,
    get_dataset_sampler,
    has_batch_norm,
    optimiser_to,
    seed_generators,
    set_default_device,
    set_device,
    to,
)

__all__ = [
    "average_params_grads",
    "device",
    "get_dataset_sampler",
    "has_batch_norm",
    "optimiser_to",
    "seed_generators",
    "set_default_device",
    "set_device",
    "to",
]
