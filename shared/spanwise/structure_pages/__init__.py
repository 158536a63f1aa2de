"""The pages of one structure, written once for a gateway's archive and the cloud's copies."""
