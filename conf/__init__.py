"""The Hydra config groups, installed as expt.conf."""
