# Every pool has the size 128.
name: omp128
intra_op: 128
inter_op: 128
omp: 128
