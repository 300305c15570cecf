"""The process that forks and watches one node's ranks."""
