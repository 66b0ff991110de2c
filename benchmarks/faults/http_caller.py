"""An app behind a load balancer: it asks any server, and sends a failed request again."""

import asyncio
import random
import time
from collections.abc import Callable, Sequence
from typing import Self

import aiohttp
import msgspec

from benchmarks.faults.ledger import Answer, Event, Ledger

# Less than a freeze, so a frozen server wakes to requests that went elsewhere.
_TIMEOUT = aiohttp.ClientTimeout(4)
# A change to the arms has no fallback. It is confirmed only after the backlog that is ahead of it.
_ARMS_TIMEOUT = aiohttp.ClientTimeout(30)
_GIVE_UP_SECONDS = 120


class HttpCaller:
    """It notes in the ledger all that it is told."""

    def __init__(self, ledger: Ledger, ports: Callable[[], Sequence[int]]) -> None:
        self.decided_at: dict[int, float] = {}  # when each port last gave a real decision
        self._ledger, self._ports, self._draws = ledger, ports, random.Random(0)

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def decide(self, context: Event) -> Answer | None:
        """Return None for a fallback."""
        port, body = await self.post("decide", context)
        if body["fallback"]:
            self._ledger.fallbacks.add(context["id"])
            return None
        self._ledger.note_answer(answer := msgspec.convert(body, Answer))
        self._ledger.counts["answers over HTTP"] += 1
        self.decided_at[port] = time.monotonic()
        return answer

    async def reward(self, event: Event, worth: float, id_alone_until: float = 0.0) -> None:
        """Until that monotonic time, the server must find the user by itself."""
        try:
            await self.post("reward", _without_user(event), id_alone_until)
            self._ledger.counts["rewards by id alone"] += 1
        except TimeoutError:
            await self.post("reward", event)
        self._ledger.note_reward(event, worth)

    async def post(self, route: str, event: Event, until: float | None = None) -> tuple[int, Event]:
        """Return the port that accepted the event, and its answer. A refusal fails the run."""
        until = time.monotonic() + _GIVE_UP_SECONDS if until is None else until
        data, problem = msgspec.json.encode(event), ""
        while time.monotonic() < until:
            port = self._draws.choice(self._ports())
            try:
                url = f"http://127.0.0.1:{port}/v1/{route}"
                timeout = _ARMS_TIMEOUT if route == "arms" else _TIMEOUT
                async with self._session.post(url, data=data, timeout=timeout) as response:
                    status, body = response.status, await response.read()
            except (aiohttp.ClientError, TimeoutError) as error:
                problem = repr(error)
            else:
                if status in (200, 202):
                    return port, msgspec.json.decode(body)
                problem = f"port {port} answered {status} to {route} {data!r}: {body!r}"
                assert status == 503, problem
            self._ledger.counts["requests sent again"] += 1
            if route == "decide":
                self._ledger.abandoned.add(event["id"])
            await asyncio.sleep(self._draws.uniform(0.05, 0.5))
        raise TimeoutError(f"no server accepted {route} {data!r}: {problem}")


def _without_user(event: Event) -> Event:
    return {name: value for name, value in event.items() if name != "user"}
