"""Running a sweep on a Slurm cluster."""
