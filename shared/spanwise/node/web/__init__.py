"""The HTTP server that every service runs."""
