"""Removing haze and fusing infrared: DCDB."""
