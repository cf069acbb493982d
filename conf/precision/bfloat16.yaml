# Compute in bfloat16, keep variables in float32.
name: bfloat16
