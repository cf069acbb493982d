"""Parts that workloads share."""
