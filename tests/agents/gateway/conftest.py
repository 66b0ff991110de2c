import re

import pytest

from evenhand import Client
from tests.agents.gateway.callers import KEY
from tests.support import eventually
from tests.system import System


@pytest.fixture(scope="package")
def shop(broker, tmp_path_factory):
    """A worker and two gateways, which never fall back. A decision stays open for 5 seconds."""
    with System(broker, tmp_path_factory.mktemp("shop")) as system:
        system.set(policy="linucb", arms="tea coffee juice", partitions=2, max_columns=32)
        system.set(api_key=KEY, decision_timeout=30, user_feature="user.id")
        roles = [system.start("worker", env={"EVENHAND_WAIT": "5"})]
        roles += [system.start("gateway") for _ in range(2)]
        system.worker, system.first, system.second = (role.ready() for role in roles)
        yield system


@pytest.fixture(scope="package")
def store(broker, tmp_path_factory):
    """Two workers that add rewards up and hold 3,000 arms, a gateway, and a `Client`."""
    with System(broker, tmp_path_factory.mktemp("store")) as system:
        system.set(policy="random", partitions=2, api_key=KEY, decision_timeout=30)
        own = {
            "EVENHAND_WAIT": "4",
            "EVENHAND_MAX_ARMS": "3000",
            "EVENHAND_AGGREGATE": "sum",
            "EVENHAND_REWARD_EVENTS": "click=0.125 buy=0.5",
        }
        system.workers = [system.start("worker", env=own) for _ in range(2)]
        eventually(lambda: all(owns_one(worker.ready()) for worker in system.workers))
        system.covered()  # their settings are published
        system.gateway = system.start("gateway").ready()
        with Client(broker, system.name, timeout=60) as system.client:
            yield system


def owns_one(worker):
    return re.search(r"^evenhand_partitions\S* 1.0", worker.get("/metrics"), re.M)
