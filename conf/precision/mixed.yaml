# Compute in float16, keep variables in float32.
name: mixed
