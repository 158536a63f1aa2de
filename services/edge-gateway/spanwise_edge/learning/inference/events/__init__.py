"""Triggered events: their capture, the warnings that they raise, and an engineer's what-if."""
