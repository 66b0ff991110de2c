"""Turning one partition's records into decisions and updates. Start at `partition_processor.py`."""
