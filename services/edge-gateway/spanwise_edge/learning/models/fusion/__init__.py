"""Classifies a structure's state from vibration, slow readings and images together."""
