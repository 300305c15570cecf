"""The front doors. Each only builds a JobSpec."""
