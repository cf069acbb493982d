# All ranks share one NUMA node.
name: shared
