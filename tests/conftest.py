import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from shutil import which

import pytest

from evenhand.streams.kafka.embedded_broker import EmbeddedBroker
from tests.support import free_port, need
from tests.system import System

# The tests must not meet the settings of whoever runs them.
for variable in [name for name in os.environ if name.startswith("EVENHAND_")]:
    if variable not in ("EVENHAND_DATA", "EVENHAND_CACHE"):
        del os.environ[variable]

LONGEST = {"faults", "guide", "package", "demo", "real_loop", "loop", "contract"}
SERVER_FIXTURES = {"broker", "browser"}


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """The address of real Kafka. TEST_KAFKA may name one that is running, to save its start."""
    if address := os.environ.get("TEST_KAFKA"):
        yield address
        return
    with EmbeddedBroker(tmp_path_factory.mktemp("kafka"), free_port(), durable=False) as kafka:
        yield kafka.address


@pytest.fixture
def system(broker, tmp_path):
    """A fresh name. Its roles are killed when the test ends."""
    with System(broker, tmp_path) as system:
        yield system


def pytest_itemcollected(item):
    """Mark the tests that use a server's fixture, directly or through another fixture."""
    if SERVER_FIXTURES.intersection(item.fixturenames):
        item.add_marker("servers")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A test that starts a broker of its own must say so, or `make check` would slowly grow."""

    def refuse(_):
        pytest.fail("this test starts a broker, so give it @pytest.mark.servers")

    with pytest.MonkeyPatch.context() as patch:
        if not item.get_closest_marker("servers"):
            patch.setattr(EmbeddedBroker, "start", refuse)
        return (yield)


def pytest_collection_modifyitems(items):
    """Start the longest files first, so that no core is left to run one alone at the end."""
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in LONGEST)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = need(which("chromium") or which("chromium-browser"), "Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)
