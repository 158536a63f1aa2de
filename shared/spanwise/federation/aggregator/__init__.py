"""Takes updates durably, merges them and publishes versions."""
