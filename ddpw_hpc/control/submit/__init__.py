"""Turning a JobSpec into a job folder, and having its target start the job."""
