"""Judging one policy by the rounds that another served."""
