"""Trained models: their parts, their files, and translation."""
