"""The one trainer, and the run folders that it fills."""
