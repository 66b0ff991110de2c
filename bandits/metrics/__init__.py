"""Measuring a policy: its accuracy and diversity, and how each user and segment fares."""
