"""Reaching into a job while it runs."""
