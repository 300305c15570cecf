"""A folder for PYTHONPATH, through which a rank's Python children outlive Slurm's warning."""
