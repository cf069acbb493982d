"""Scheduling launches, locally and on Slurm."""
