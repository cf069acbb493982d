# Every pool has the size 8.
name: omp8
intra_op: 8
inter_op: 8
omp: 8
