# What do K-FAC's factors cost to compute and to share?
cases:
  - {workload: kfac_gemm, workload.network: resnet18}
  - {workload: kfac_gemm, workload.network: resnet50}
  - {workload: kfac_bcast, placement.ranks: 2, workload.operation: eigen, workload.assignment: round_robin}
  - {workload: kfac_bcast, placement.ranks: 2, workload.operation: eigen, workload.assignment: balanced}
  - {workload: kfac_bcast, placement.ranks: 2, workload.operation: inverse, workload.assignment: round_robin}
  - {workload: kfac_bcast, placement.ranks: 2, workload.operation: inverse, workload.assignment: balanced}

workload:
  factors: A
measure:
  repeats: 3
  warmup: 0  # a pass takes seconds, and the first is never timed

when:
  - if: {max_cores: 4}
    note: With four cores or fewer, this study leaves out factors larger than 576.
    workload: {max_dim: 576}
