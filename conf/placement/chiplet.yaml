# Each rank gets one L3 domain.
name: chiplet
