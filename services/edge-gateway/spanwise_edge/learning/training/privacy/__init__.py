"""Differential privacy at a gateway: the budget, the noise, and what is withheld."""
