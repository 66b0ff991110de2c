import asyncio

from evenhand.agents.gateway.outbox import Outbox
from evenhand.bandits.errors import Failure
from evenhand.streams import wire
from evenhand.streams.settings import Settings


def test_a_producer_that_has_died_is_replaced(monkeypatch):
    writers = []

    class Writer:
        def __init__(self, _):
            writers.append(self)

        async def __aenter__(self):
            return self

        async def __aexit__(self, *_):
            pass

        async def write(self, *_):
            if self is writers[0]:
                raise Failure("cannot write to rewards")
            return [wire.Ack(offset=7, size=1, time=0)]

    async def send():
        outbox = Outbox(Settings(), [("rewards", 0)])
        letter = outbox.post(("rewards", 0), b"ann", b"cancel", None)
        duties = map(asyncio.create_task, (outbox.deliver(), letter.stored()))
        await asyncio.wait(list(duties), return_when=asyncio.FIRST_COMPLETED)
        return letter.offset

    monkeypatch.setattr(wire, "Writer", Writer)
    assert asyncio.run(send()) == 7
