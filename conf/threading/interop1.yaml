# Independent operations run one at a time.
name: interop1
inter_op: 1
