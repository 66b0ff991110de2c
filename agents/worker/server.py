"""Starting and stopping a worker."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from evenhand.agents.role_process import Duties, ListeningRole, run_roles
from evenhand.agents.worker.agent import Worker
from evenhand.agents.worker.label_warnings import label_warnings
from evenhand.agents.worker.model_replica import ModelReplica
from evenhand.agents.worker.replying.lookups import LookupServer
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


class WorkerRole(ListeningRole):
    def __init__(self, settings: Settings, specs: dict[str, PolicySpec], skip_lost: bool) -> None:
        if not any(spec.policy.weight and not spec.policy.shadow for spec in specs.values()):
            problem = "at least one policy needs a weight above 0, and must not be a shadow"
            raise InvalidInput(problem)
        # Compile or load the kernels first, so that no partition has to wait for them.
        self._warming_up = threading.Thread(target=_warm_up, args=[specs], daemon=True)
        self._warming_up.start()
        self._settings, self._specs = settings, specs
        self._writer, telemetry = batch_io.BatchWriter(settings), MetricsReporter(settings)
        self._replica = ModelReplica(settings, specs, ensure_topics(settings), self._writer)
        self.worker = Worker(settings, specs, self._replica, self._writer, telemetry, skip_lost)
        self.registry = telemetry.registry

    def is_ready(self) -> bool:
        return self.worker.is_ready()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Duties]:
        settings, worker, replica = self._settings, self.worker, self._replica
        lookups = LookupServer(
            settings, worker.log_reader, worker.replies, lambda: replica.assigned
        )
        async with (
            self._writer,
            batch_io.reader(settings) as reader,
            batch_io.reader(settings) as worker.offset_reader,
            lookups.connected() as serve_lookups,
        ):
            await replica.start(reader)
            await asyncio.to_thread(self._warming_up.join)
            for manifest in list(replica.shares.latest().values())[:1]:
                for warning in label_warnings(manifest.config, self._specs):
                    log.warning("%s", warning)
            log.info("serving %s under the name %r", ", ".join(self._specs), settings.name)
            topics, group = Topics.of(settings.name), group_of(settings.name, "worker")
            inputs = [topics.contexts, topics.rewards]
            async with running_agent(settings, group, inputs, worker) as agent:
                answering = worker.serve_direct_requests(), worker.replies.run(), serve_lookups()
                yield [agent, replica.follow(reader), *answering]


async def run_worker(
    settings: Settings, specs: dict[str, PolicySpec], port: int, skip_lost: bool
) -> None:
    await run_roles(settings, port, WorkerRole(settings, specs, skip_lost))


def _warm_up(specs: dict[str, PolicySpec]) -> None:
    for spec in specs.values():
        trial = Recommender(spec.text, ["arm"])
        trial.reward(trial.decide().id, 1)
        trial.summary()
        PolicyPartition(ModelRegistry(Catalogue()).add_model(spec), 0, None).load_rare_kernels()
        if spec.policy.shadow:
            trial.scores()
