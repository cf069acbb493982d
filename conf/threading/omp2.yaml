# Every pool has the size 2.
name: omp2
intra_op: 2
inter_op: 2
omp: 2
