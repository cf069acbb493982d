# Each rank gets its entry of placement.cpus.
name: explicit
