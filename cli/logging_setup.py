"""The command's logging. No other module sets it up, since a host program may import them."""

import logging

from evenhand.streams.kafka import refusal_cause

# They log every retry as an error. What cannot be retried reaches us as an exception.
_NOISY = ("kafka", "aiokafka", "faust", "mode", "asyncio")


def set_up_logging() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("evenhand").setLevel(logging.INFO)
    for library in _NOISY:
        logging.getLogger(library).setLevel(logging.CRITICAL)
    connections = logging.getLogger("kafka.net.manager")
    connections.setLevel(logging.WARNING)
    connections.addFilter(refusal_cause.LOGGED)
