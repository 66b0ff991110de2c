"""Starting and stopping a worker."""

import asyncio
import logging
import threading

from evenhand.agents.role_process import probes, serve_until_stopped
from evenhand.agents.worker.agent import Worker
from evenhand.agents.worker.label_warnings import label_warnings
from evenhand.agents.worker.model_replica import ModelReplica
from evenhand.agents.worker.telemetry import MetricsReporter
from evenhand.bandits.catalogue.catalogue import Catalogue
from evenhand.bandits.errors import InvalidInput
from evenhand.bandits.policies.spec import PolicySpec
from evenhand.bandits.recommender import Recommender
from evenhand.bandits.state.model_registry import ModelRegistry
from evenhand.bandits.state.policy_partition import PolicyPartition
from evenhand.streams.kafka import batch_io
from evenhand.streams.kafka.faust_adapter import running_agent
from evenhand.streams.kafka.topics import Topics, ensure_topics, group_of
from evenhand.streams.settings import Settings

log = logging.getLogger(__name__)


async def run_worker(
    settings: Settings, specs: dict[str, PolicySpec], port: int, skip_lost: bool
) -> None:
    if not any(spec.policy.weight and not spec.policy.shadow for spec in specs.values()):
        raise InvalidInput("at least one policy needs a weight above 0, and must not be a shadow")
    # Compile or load the kernels first, so that no partition has to wait for them.
    warming_up = threading.Thread(target=_warm_up, args=[specs], daemon=True)
    warming_up.start()
    partitions, topics = ensure_topics(settings), Topics.of(settings.name)
    telemetry = MetricsReporter(settings)
    async with (
        batch_io.BatchWriter(settings) as writer,
        batch_io.reader(settings) as reader,
        batch_io.reader(settings) as offset_reader,
    ):
        replica = ModelReplica(settings, specs, partitions, writer)
        worker = Worker(settings, specs, replica, writer, offset_reader, telemetry, skip_lost)
        async with probes(settings, port, worker.is_ready, telemetry.registry):
            await replica.start(reader)
            await asyncio.to_thread(warming_up.join)
            for manifest in list(replica.shares.latest().values())[:1]:
                for warning in label_warnings(manifest.config, specs):
                    log.warning("%s", warning)
            log.info("serving %s under the name %r", ", ".join(specs), settings.name)
            inputs, group = [topics.contexts, topics.rewards], group_of(settings.name, "worker")
            async with running_agent(settings, group, inputs, worker) as agent:
                await serve_until_stopped(agent, replica.follow(reader))


def _warm_up(specs: dict[str, PolicySpec]) -> None:
    for spec in specs.values():
        trial = Recommender(spec.text, ["arm"])
        trial.reward(trial.decide().id, 1)
        trial.summary()
        PolicyPartition(ModelRegistry(Catalogue()).add_model(spec), 0, None).load_rare_kernels()
        if spec.policy.shadow:
            trial.scores()
