"""The oracle: a Faust agent that answers each decision as the dataset's user would.

It commits its offsets only after its rewards are stored. A restart may repeat a few, with the same
values, and the first counts.
"""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition

from evenhand.agents.role_process import serve_until_stopped
from evenhand.streams.events import EffectiveDecisionFilter, Feedback, encode
from evenhand.streams.kafka import batch_io
from evenhand.streams.kafka.connections import plain_errors
from evenhand.streams.kafka.faust_adapter import running_agent
from evenhand.streams.kafka.role import Fetch, FetchedBatch, GroupFeed
from evenhand.streams.kafka.topic_watcher import watching_topics
from evenhand.streams.kafka.topics import Topics, ensure_topics, group_of
from evenhand.streams.settings import Settings
from evenhand.streams.state.catalogue_writer import claim_dataset
from evenhand.streams.state.share_reader import ShareReader

log = logging.getLogger(__name__)

# From each decision's (round, row, arms) to a reward for each slot, or NaN for one that is lost.
RewardFunction = Callable[[Sequence[tuple[int, int, Sequence[str]]]], list[float]]

_COMMIT_SECONDS = 1.0
_Index = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class _ReplayedDecision(msgspec.Struct, gc=False):
    """What the oracle reads of a replay's decision."""

    id: str
    user: str | None
    arms: list[str]
    offset: int
    meta: tuple[_Index, _Index]  # the round and the row


_decode = msgspec.json.Decoder(_ReplayedDecision).decode


class _DueRewards(NamedTuple):
    due: float
    place: TopicPartition
    rewards: list[batch_io.Message]
    position: tuple[int, str]  # to commit: the next offset, and the last context answered


class Oracle:
    def __init__(
        self,
        topics: Topics,
        writer: batch_io.BatchWriter,
        reader: AIOKafkaConsumer,
        reward_of: RewardFunction,
        delay: float,
        clicks_only: bool,
    ) -> None:
        self._topics, self._writer, self._reader = topics, writer, reader
        self._reward_of, self._delay, self._clicks_only = reward_of, delay, clicks_only
        self._generation: int | None = None
        self._effective: dict[TopicPartition, EffectiveDecisionFilter] = {}
        self._waiting: deque[_DueRewards] = deque()
        self._sent: dict[TopicPartition, tuple[int, str]] = {}
        self._committed_at = 0.0

    async def handle(self, fetch: Fetch, feed: GroupFeed) -> None:
        self._feed = feed
        if fetch.generation != self._generation or fetch.deleted:
            await self._resume(fetch, feed)
            return
        now = time.monotonic()
        for place, batch in fetch.batches.items():
            rewards = self._answer(batch, self._effective[place])
            position = (batch.end, str(self._effective[place].last))
            self._waiting.append(_DueRewards(now + self._delay, place, rewards, position))
        due = []
        while self._waiting and self._waiting[0].due <= now:
            due.append(self._waiting.popleft())
        topic = self._topics.rewards
        try:
            await asyncio.gather(
                *(self._writer.write(topic, a.place.partition, a.rewards) for a in due)
            )
        except batch_io.TRANSIENT:
            self._generation = None  # answer again from the last commit
            return
        self._sent |= {answers.place: answers.position for answers in due}
        if self._sent and now - self._committed_at > _COMMIT_SECONDS:
            feed.commit(self._sent)
            self._committed_at, self._sent = now, {}

    async def release(self) -> None:
        if self._sent:
            await self._feed.commit(self._sent)

    async def _resume(self, fetch: Fetch, feed: GroupFeed) -> None:
        places = [TopicPartition(self._topics.decisions, number) for number in fetch.partitions]
        try:
            committed = await asyncio.wait_for(feed.committed(places), 5) if places else {}
            starts = await self._reader.beginning_offsets(places) if places else {}
        except batch_io.TRANSIENT:
            self._generation = None  # try again with the next fetch
            return
        self._generation, self._waiting, self._sent = fetch.generation, deque(), {}
        for place in places:
            offset, last = committed.get(place) or (0, "")
            self._effective[place] = EffectiveDecisionFilter(int(last or -1))
            feed.follow(place, max(offset, starts[place]))

    def _answer(
        self, batch: FetchedBatch, is_effective: EffectiveDecisionFilter
    ) -> list[batch_io.Message]:
        questions = []
        for record in batch.records:
            try:
                question = _decode(record.value or b"")
            except ValueError:
                continue  # not a replay's
            if is_effective(question.offset):
                questions.append(question)
        earned = self._reward_of([(*q.meta, q.arms) for q in questions])
        messages: list[batch_io.Message] = []
        end = 0
        for question in questions:
            rewards = earned[end : (end := end + len(question.arms))]
            if feedback := self._feedback(question, rewards):
                messages.append(((question.user or question.id).encode(), encode(feedback)))
        return messages

    def _feedback(self, question: _ReplayedDecision, rewards: list[float]) -> Feedback | None:
        id, user = question.id, question.user
        if not rewards:  # an empty row takes no reward, but the replay is waiting for an answer
            return Feedback(id, user, type="cancel")
        if math.isnan(best := max(rewards)) or (best == 0 and self._clicks_only):
            return None
        if len(rewards) == 1:
            return Feedback(id, user, best)
        return Feedback(id, user, rewards=dict(zip(question.arms, rewards, strict=True)))


async def run_oracle(
    settings: Settings,
    dataset: tuple[str, str],
    reward_of: RewardFunction,
    delay: float,
    clicks_only: bool,
) -> None:
    """Answer for the `dataset` of this name and fingerprint."""
    with plain_errors(settings), ShareReader(settings, ensure_topics(settings)) as share_reader:
        claim_dataset(settings, share_reader, *dataset)
    topics = Topics.of(settings.name)
    async with (
        batch_io.BatchWriter(settings) as writer,
        batch_io.reader(settings) as reader,
        watching_topics(settings),
    ):
        oracle = Oracle(topics, writer, reader, reward_of, delay, clicks_only)
        log.info("answering decisions under the name %r", settings.name)
        group = group_of(settings.name, "oracle")
        async with running_agent(settings, group, [topics.decisions], oracle) as agent:
            await serve_until_stopped(agent)
