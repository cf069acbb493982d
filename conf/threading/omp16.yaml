# Every pool has the size 16.
name: omp16
intra_op: 16
inter_op: 16
omp: 16
