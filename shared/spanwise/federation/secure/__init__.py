"""Secure aggregation: an aggregator learns the sum of a cohort's updates, and none of them.

A gateway's `member` talks to its aggregator's `desk`. The `coordinator` takes each `cohort` through
its phases, and what it has `opened` is merged. A `scheme` is how the values are hidden meanwhile.
"""
