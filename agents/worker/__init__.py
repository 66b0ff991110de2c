"""The worker, which decides for its partitions and learns from them. Start at `agent.py`."""
