"""This machine: its GPUs, processes, signals, locks and secrets, and the Slurm job we are in."""
