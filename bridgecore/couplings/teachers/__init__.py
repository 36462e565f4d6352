"""Teachers: each invents an input for an unpaired output."""
