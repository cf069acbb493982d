# The settings that `expt tune` chose.
defaults:
- override /workload: command
workload.metric: 'rate: (\S+)'
vars.batch: 4
threading.intra_op: 1
threading.omp: 1
runtime.allocator: system
runtime.hugepages: false
threading.inter_op: 0
precision.xla: false
runtime.onednn: false
measure.repeats: 2
workload.argv:
- sh
- -c
- 'echo rate: $(( 1000 * $0 + $$ % 10 ))'
- ${vars.batch}
