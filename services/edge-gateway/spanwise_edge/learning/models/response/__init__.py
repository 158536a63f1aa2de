"""Predicts a structure's response to ground motion or load."""
