"""An aggregator's part in secure aggregation: it selects cohorts, and opens their sums."""
