"""The way from a JobSpec to a job folder that its target has started."""
