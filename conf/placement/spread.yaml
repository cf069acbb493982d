# Each rank gets its own cores, far from the others.
name: spread
