"""Probing targets, and choosing among them."""
