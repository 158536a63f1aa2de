"""The `spanwise` command, and the writer of deployments."""
