"""Calling a gateway as an app would."""

import http.client
import json
from contextlib import closing
from typing import Any, NamedTuple
from urllib.parse import quote

KEY = "open-sesame"


class Reply(NamedTuple):
    status: int
    body: Any


def post(gateway, path, body, headers=None, method="POST", **options):
    """Send a dict as JSON, and anything else as it is."""
    headers = {"Authorization": f"Bearer {KEY}"} if headers is None else headers
    with closing(http.client.HTTPConnection("127.0.0.1", gateway.port, timeout=60)) as connection:
        sent = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, path, sent, headers, **options)
        response = connection.getresponse()
        return Reply(response.status, json.loads(response.read() or "null"))


def decide(gateway, **context):
    return post(gateway, "/v1/decide", context)


def reward(gateway, **feedback):
    return post(gateway, "/v1/reward", feedback)


def arm(gateway, method, id, headers=None, **body):
    return post(gateway, "/v1/arms/" + quote(id, safe=""), body or None, headers, method)


def outcomes(share_reader):
    """Add up how the decisions and rewards of all partitions ended, leaving out zeros."""
    total = {}
    for manifest in share_reader.shares.complete():
        for outcome, count in manifest.stats.outcomes.items():
            total[outcome] = total.get(outcome, 0) + count
    return {outcome: count for outcome, count in total.items() if count}
