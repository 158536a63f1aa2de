"""A user's own network on windows of vibration or of gauges' readings."""
