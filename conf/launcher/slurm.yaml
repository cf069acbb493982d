# A Slurm cluster.
name: slurm
