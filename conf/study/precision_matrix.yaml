# Batch × precision × XLA × TF32 for an external training command, over a pool of GPUs.
defaults:
  - override /workload: command
  - override /launcher: gpu_pool

hydra:
  sweeper:
    params:
      +vars.batch: 1,2,4
      precision: float32,mixed,bfloat16
      precision.xla: false,true
      precision.tf32: true,false

workload:
  argv:
    - ${machine.python}
    - -m
    - expt.examples.train
    - --batch=${vars.batch}
    - --precision=${precision.name}
    - --run-id=${launch.id}
  metric: 'throughput: (\S+)'
  unit: images/s
placement:
  gpus_per_rank: 1

when:
  - if: {max_gpus: 0}
    note: There is no GPU, so this study runs on the CPU, with one batch size, no TF32 axis and three repeats.
    launcher: local
    placement: {gpus_per_rank: auto}
    vars: {batch: 4}
    precision: {tf32: true}
    measure: {repeats: 3}
