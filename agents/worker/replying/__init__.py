"""Answering the gateways and clients that wait for this worker."""
