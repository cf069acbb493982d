# Every pool has the size 64.
name: omp64
intra_op: 64
inter_op: 64
omp: 64
