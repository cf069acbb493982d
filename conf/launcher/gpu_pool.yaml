# @package _global_
# This machine, with as many launches at once as there are free GPUs.
launcher:
  name: gpu_pool
placement:
  gpus_per_rank: 1
