# The settings that `expt tune` chose.
defaults:
- override /workload: script
- override /precision: float32
threading.intra_op: 1
runtime.allocator: system
runtime.hugepages: false
script.compile: null
measure.repeats: 2
measure.seconds: 0.5
script.fused_optimizer: true
workload.argv:
- python
- train.py
