"""Reading, pairing, splitting and storing data. Nothing here imports PyTorch."""
