"""Sizes beyond which input is refused at once. docs/reference.md lists them."""

TRIALS = 10_000
LAUNCHES = 200_000
RANKS = 16_384
THREADS = 4_096
CPU_NUMBER = 65_535
STUDY_BYTES = 1 << 20
FILE_BYTES = 64 << 20
NESTING = 64
