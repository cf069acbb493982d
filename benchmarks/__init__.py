"""Each benchmark is a ratio to a baseline measured in the same run. See docs/benchmarks.md."""
