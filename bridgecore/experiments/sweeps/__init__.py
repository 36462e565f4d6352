"""Sweeps and searches on Ray Tune, tracked in MLflow."""
