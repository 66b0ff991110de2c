"""Decisions that are waiting for their rewards."""
