# Types and defaults are in expt/config/schema.py; an option's file holds only what it changes.
# `expt --cfg job` prints every key.
defaults:
  - _self_
  - workload: matmul
  - placement: compact  # inherit for your own code, unless a key asks for cores to be dealt
  - threading: default
  - precision: float32
  - launcher: local
