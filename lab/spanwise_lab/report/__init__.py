"""Reports of experiments and live tasks: one HTML page, with its plots and tables beside it."""
