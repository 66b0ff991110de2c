"""The compiled path: choosing and learning for whole batches, one slot at a time."""
