"""Helpers for modules, optimisers and samplers."""
