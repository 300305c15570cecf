"""A Slurm cluster whose commands are on this machine, and whose nodes share its files."""
