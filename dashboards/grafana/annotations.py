"""Mark a run's start and end on Grafana's graphs, without ever getting in the run's way."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import Thread

TAG = "evenhand"  # the dashboards show the annotations that carry it

_PATIENCE = 2.0  # seconds; the most that a slow Grafana adds to a run

_log = logging.getLogger(__name__)


@contextmanager
def annotated_run(url: str | None, text: str, tags: Sequence[str]) -> Iterator[None]:
    """Annotate the block's start and end in the Grafana at `url`. Trouble is only logged."""
    if not url:
        yield
        return
    start = _annotate(url, f"Start: {text}", tags)
    try:
        yield
    finally:
        deadline = time.monotonic() + _PATIENCE
        for request in (start, _annotate(url, f"End: {text}", tags)):
            request.join(max(0.0, deadline - time.monotonic()))


def _annotate(url: str, text: str, tags: Sequence[str]) -> Thread:
    annotation = {"time": int(time.time() * 1000), "text": text, "tags": sorted({TAG, *tags})}

    def send() -> None:
        try:
            from evenhand.dashboards.grafana.server import GrafanaClient  # most runs never need it

            GrafanaClient(url, timeout=_PATIENCE / 2).call("POST", "/annotations", annotation)
        except Exception as error:
            _log.warning("the run goes on without its annotation: %s", error)

    request = Thread(target=send, daemon=True)
    request.start()
    return request
