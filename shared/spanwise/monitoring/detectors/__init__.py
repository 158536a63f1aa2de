"""The detectors. Each takes observations, keeps its own state, and gives findings."""
