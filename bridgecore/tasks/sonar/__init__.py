"""Sonar and camera frames, recorded or simulated."""
