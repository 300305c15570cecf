"""Pickling a task, and finding the code that it needs."""
