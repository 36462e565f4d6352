"""Codecs carry samples between their stored form and the space in which bridges run."""
