"""Inspecting a job while it runs."""
