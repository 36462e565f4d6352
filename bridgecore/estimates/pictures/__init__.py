"""The estimate of a picture: its candidates, their weighing, and its spread."""
