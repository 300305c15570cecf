"""Reading targets, profiles, requirements and sbatch scripts."""
