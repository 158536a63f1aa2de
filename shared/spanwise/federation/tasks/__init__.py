"""A task's settings, one section a file."""
