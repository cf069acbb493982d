# Every pool has the size 4.
name: omp4
intra_op: 4
inter_op: 4
omp: 4
