"""Classifies camera frames."""
