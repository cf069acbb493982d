"""Confidence intervals and tests of difference."""
