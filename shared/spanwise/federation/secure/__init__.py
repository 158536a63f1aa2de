"""Secure aggregation: an aggregator learns the sum of a cohort's updates, and none of them.

A gateway's `member` talks to its aggregator's `server`. The `coordinator` takes a `cohort` through
its phases, and `unmask` merges the sum. A `scheme` is how the values are hidden meanwhile.
"""
