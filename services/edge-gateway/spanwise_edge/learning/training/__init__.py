"""Trains each task's model on a site's labels, in a process of its own."""
