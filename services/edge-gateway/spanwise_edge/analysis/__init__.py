"""Runs the analyses of `spanwise.analysis` live: events, derived channels, fatigue and modes."""
