"""Explanations, summaries and costs of jobs, as text and as plain data."""
