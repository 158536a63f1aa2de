"""Orders: what the cloud's users ask a gateway to do, and how that reaches it through regions."""
