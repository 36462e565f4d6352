"""Registered models, and the gate that decides the champion."""
