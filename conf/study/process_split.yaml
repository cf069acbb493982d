# One big process, or many small ones? P processes of T threads split one socket's cores.
defaults:
  - override /workload: matmul

hydra:
  sweeper:
    params:
      placement: shared,compact
      threading.intra_op: >-
        ${machine.socket_cores},
        ${share:${machine.socket_cores},2},
        ${share:${machine.socket_cores},4},
        ${share:${machine.socket_cores},8}

workload:
  batch: ${times:32,${threading.intra_op}}
placement:
  socket: 0
  ranks: fill
threading:
  inter_op: ${threading.intra_op}
  omp: ${threading.intra_op}
