import pytest

from evenhand.bandits.policies import POLICIES
from tests.bandits.example_policy import EXAMPLE, EXAMPLE_NAME


@pytest.fixture
def register_example(monkeypatch):
    monkeypatch.setitem(POLICIES, EXAMPLE_NAME, EXAMPLE)
