"""A child's durable connection to its parent aggregator."""
