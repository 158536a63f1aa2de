"""Experiments, their reports, and the demo."""
