# Every pool has the size 1.
name: omp1
intra_op: 1
inter_op: 1
omp: 1
