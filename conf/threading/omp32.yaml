# Every pool has the size 32.
name: omp32
intra_op: 32
inter_op: 32
omp: 32
