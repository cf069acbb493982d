# The sum of two matrix powers, across devices and MPI ranks.
defaults:
  - override /workload: matpow

hydra:
  sweeper:
    params:
      workload.method: chain,squaring
      threading.inter_op: 1,2

placement:
  ranks: 2
  gpus_per_rank: 2
measure:
  repeats: 3

when:
  - if: {max_gpus: 1}
    note: With fewer than two GPUs, a worker computes on two logical CPU devices.
    placement: {gpus_per_rank: auto}
