"""Runs `spanwise.monitoring` on a gateway.

`arrivals` runs the detectors that judge each message at once. `feed` reads the archive in order of
time, for `runner` on a gateway and for `replay` on files. `service` does both for every structure.
"""
