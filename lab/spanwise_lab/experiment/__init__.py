"""Federated training beside local-only and pooled, in one process under a virtual clock."""
