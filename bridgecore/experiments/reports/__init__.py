"""Test results of runs and sweeps, as a page."""
