"""Results of runs as pages and pictures."""
