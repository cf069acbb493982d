# Batched matrix products.
name: matmul
