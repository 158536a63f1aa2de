"""Tells people and programs of incidents, from a durable queue, at a gateway or at the cloud."""
