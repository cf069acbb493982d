# Why do more CPUs a rank speed up training? One rank for each L3 domain.
defaults:
  - override /workload: mnist
  - override /placement: spread

hydra:
  sweeper:
    params:
      placement.cpus_per_rank: 1,${machine.chiplet_cores}
      threading.inter_op: 0,1,3
      threading.intra_op: 0,1

placement:
  ranks: ${machine.chiplets}

when:
  - if: {max_cores: 2}
    note: With two cores or fewer, this study uses one rank and three repeats.
    placement: {ranks: 1}
    measure: {repeats: 3}
    hydra:
      sweeper:
        params:
          placement.cpus_per_rank: 1,${machine.cores}
