# Single precision.
name: float32
