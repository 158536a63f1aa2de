"""A node's one SQL database."""
