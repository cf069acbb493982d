# Each rank gets its own adjacent cores.
name: compact
