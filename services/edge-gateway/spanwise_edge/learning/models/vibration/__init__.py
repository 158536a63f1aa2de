"""Classifies a structure's state from its vibration."""
