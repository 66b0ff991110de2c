"""Helpers for tests in every room."""

import os

import pytest

from benchmarks.system import evenhand as evenhand
from benchmarks.system import eventually as eventually
from evenhand.streams.kafka.embedded_broker import free_port as free_port


def need(found, reason):
    """Skip without a dataset or an outside program on a user's machine; in CI, fail."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return found
