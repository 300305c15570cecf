"""The decorators and the other public ways to start a job. Each only builds a JobSpec."""
