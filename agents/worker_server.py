"""Starting and stopping a worker."""

import asyncio
import logging
import threading

from evenhand.agents.commons import Commons
from evenhand.agents.serving import probes, serve_until_stopped
from evenhand.agents.telemetry import Telemetry
from evenhand.agents.worker import Worker
from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.recommender import Recommender
from evenhand.bandits.spec import Spec
from evenhand.streams import wire
from evenhand.streams.faust_adapter import running_agent
from evenhand.streams.settings import Settings
from evenhand.streams.topics import Topics, ensure_topics, group_of

log = logging.getLogger(__name__)


async def run_worker(
    settings: Settings, specs: dict[str, Spec], port: int, skip_lost: bool
) -> None:
    if not any(spec.policy.weight for spec in specs.values()):
        raise InvalidInput("at least one policy needs a weight above 0")
    # Compile or load the kernels first, so that no partition has to wait for them.
    warming_up = threading.Thread(target=_warm_up, args=[specs], daemon=True)
    warming_up.start()
    partitions, topics = ensure_topics(settings), Topics.of(settings.name)
    telemetry = Telemetry(settings)
    async with (
        wire.Writer(settings) as writer,
        wire.reader(settings) as follower,
        wire.reader(settings) as prober,
    ):
        commons = Commons(settings, specs, partitions, writer)
        worker = Worker(settings, specs, commons, writer, prober, telemetry, skip_lost)
        async with probes(settings, port, worker.is_ready, telemetry.registry):
            await commons.start(follower)
            await asyncio.to_thread(warming_up.join)
            log.info("serving %s under the name %r", ", ".join(specs), settings.name)
            inputs, group = [topics.contexts, topics.rewards], group_of(settings.name, "worker")
            async with running_agent(settings, group, inputs, worker) as agent:
                await serve_until_stopped(agent, commons.follow(follower))


def _warm_up(specs: dict[str, Spec]) -> None:
    for spec in specs.values():
        trial = Recommender(spec.text, ["arm"])
        trial.reward(trial.decide().id, 1)
        trial.summary()
