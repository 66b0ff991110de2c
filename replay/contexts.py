"""A run's requests as records for the contexts topic, with the arms that must come before them."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from evenhand.bandits.catalogue.change import CatalogueChange, offering
from evenhand.replay.traffic import ReplayedRequest, Traffic
from evenhand.streams.events import encode, partition_of
from evenhand.streams.headers import catalogue_header

_ROUNDS_AT_ONCE = 1000  # whose new arms are added in one change, ahead of their publication
_MOST_CACHED = 1 << 16


class ContextRecord(NamedTuple):
    id: str
    key: bytes
    partition: int
    value: bytes
    headers: list[tuple[str, bytes]]


class _Visitor(NamedTuple):
    key: bytes
    partition: int
    fields: bytes


class ContextEncoder:
    """Sends each request once to each policy, so that all meet the same traffic.

    A show under one policy counts against `max_shows` under all. So with that rule, each of several
    policies has its own copy of every user, named `USER/LABEL`.
    """

    def __init__(self, traffic: Traffic, labels: Sequence[str], partitions: int) -> None:
        self._traffic, self._labels, self._partitions = traffic, labels, partitions
        self._has_copies = traffic.experiment.max_shows > 0 and len(labels) > 1
        self._visitors: dict[int, list[_Visitor]] = {}  # by row, for each policy

    def records(
        self, first_round: int, publish: Callable[[CatalogueChange], int]
    ) -> Iterator[ContextRecord]:
        """`publish` makes a change to the catalogue, and returns the catalogue's new end."""
        run, requests = secrets.token_urlsafe(6), self._traffic.requests(first_round)
        headers = []
        while block := list(islice(requests, _ROUNDS_AT_ONCE)):
            if new_arms := [arm for request in block for arm in request.new_arms]:
                change = offering(new_arms)
                change.time = block[0].time
                headers = [catalogue_header(publish(change))]
            for request in block:
                own = b'"meta":[%d,%d]' % (request.round, request.row)
                own += b',"time":%d' % request.time if request.time is not None else b""
                own += b',"eligible":%b' % encode(request.eligible) if request.eligible else b""
                for number, (key, partition, fields) in enumerate(self._visitors_of(request)):
                    id = f"{run}-{request.round}-{number}"
                    value = b'{"id":"%b",%b,%b}' % (id.encode(), fields, own)
                    yield ContextRecord(id, key, partition, value, headers)

    def _visitors_of(self, request: ReplayedRequest) -> list[_Visitor]:
        if request.row not in self._visitors:
            if len(self._visitors) == _MOST_CACHED:
                self._visitors.clear()
            self._visitors[request.row] = [self._visitor(request, each) for each in self._labels]
        return self._visitors[request.row]

    def _visitor(self, request: ReplayedRequest, label: str) -> _Visitor:
        experiment = self._traffic.experiment
        user = f"{request.user}/{label}" if self._has_copies else request.user
        fields = {"user": user, "features": request.features, "policy": label}
        rules = {"slots": experiment.slots} if experiment.slots > 1 else {}
        rules |= {"max_shows": experiment.max_shows} if experiment.max_shows else {}
        key = user.encode()
        return _Visitor(key, partition_of(key, self._partitions), encode(fields | rules)[1:-1])
