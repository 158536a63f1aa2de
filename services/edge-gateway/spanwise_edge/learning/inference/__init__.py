"""Serves each task's model, and assesses live data with it."""
