"""Checking the stored state against the log, with a join and sums of its own."""
