# Ranks keep what the shell or srun gave them.
name: inherit
