"""Measures models on test data, beside controls. Only this package sees labels."""
