"""Writes a deployment's config and secrets, and runs it as local processes."""
