"""Scores of outputs against truths, and of one distribution against another."""
