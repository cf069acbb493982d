# TensorFlow chooses.
name: default
intra_op: 0
inter_op: 0
omp: 0
