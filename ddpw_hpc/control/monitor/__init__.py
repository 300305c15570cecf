"""A stored job's state, logs, results and metrics, and waiting for it or cancelling it."""
