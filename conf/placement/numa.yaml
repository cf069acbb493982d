# Each rank gets one NUMA node.
name: numa
