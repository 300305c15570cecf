"""The ways to call a task, which return a Job or a Sweep."""
