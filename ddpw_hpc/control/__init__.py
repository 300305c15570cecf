"""Turning a JobSpec into a job, and reading that job back."""
