"""Sending a file's worth of events to a running system, and waiting until it has stored them."""
