"""Which launches a sweep still needs, and which trials are within its limits."""
