"""A sweep's records, summed up trial by trial."""
