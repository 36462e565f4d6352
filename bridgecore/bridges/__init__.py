"""The mathematics: processes, predictions, solvers, and the bridge that joins them."""
