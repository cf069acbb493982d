"""Where a step's time goes, for `expt explain`."""
