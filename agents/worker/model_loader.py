"""Following `evenhand model load` in one partition, which goes on serving meanwhile."""

import asyncio
import logging

from evenhand.agents.worker.processing.partition_processor import PartitionProcessor
from evenhand.bandits.catalogue.change import ModelLoad
from evenhand.streams.kafka import batch_io
from evenhand.streams.kafka.topics import Topics
from evenhand.streams.settings import Settings
from evenhand.streams.state.model_records import ModelPart, decode_parts

log = logging.getLogger(__name__)

_RETRY_SECONDS = 10.0
_KAFKA_ERRORS: tuple[type[Exception], ...] = (*batch_io.TRANSIENT, batch_io.NotRetriable)


class ModelLoader:
    """Reads a load's part in the background, and then hands it to the processor.

    A snapshot holds the model and the load's id together, so after a crash the partition either has
    the load or reads it again.
    """

    def __init__(self, settings: Settings, partition: int) -> None:
        self._settings, self._partition = settings, partition
        self._topic = Topics.of(settings.name).models
        self._readings: dict[str, asyncio.Task[ModelPart | None]] = {}  # by the load's id

    def apply_ready(self, processor: PartitionProcessor) -> None:
        """Call this between batches, when all that has settled has been learned."""
        partition = processor.partition
        for label, load in partition.registry.catalogue.loads.items():
            if label not in partition.policies or processor.progress.has_loaded(label, load.id):
                continue
            if load.id not in self._readings:
                self._readings[load.id] = asyncio.create_task(self._read(load))
            elif self._readings[load.id].done() and (part := self._readings.pop(load.id).result()):
                processor.load_model(load, part)
                log.info("partition %d has loaded a model for %s", self._partition, label)

    async def _read(self, load: ModelLoad) -> ModelPart | None:
        """No failure here may stop the old model from serving."""
        place = self._topic, self._partition, load.offsets[self._partition]
        problem = "it has been deleted, so run `evenhand model load` again"
        try:
            stream = batch_io.read_to_end(self._settings, *place)
            records = [record async for record in stream if record.key == load.id.encode()]
            if parts := await asyncio.to_thread(dict, decode_parts(records)):
                return parts[load.id]
        except _KAFKA_ERRORS as error:
            problem = str(error) or type(error).__name__
        log.warning("cannot read the model for %s from %s: %s", load.policy, self._topic, problem)
        await asyncio.sleep(_RETRY_SECONDS)
        return None
