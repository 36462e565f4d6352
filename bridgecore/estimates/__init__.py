"""The best guess of a target that held-out pairs can justify, and the spread of its errors."""
