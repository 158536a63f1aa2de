"""Learns what is usual for a structure, and finds when it has changed, with no damage labels."""
