"""A Grafana server's HTTP API, with each failure put in words that say what to do."""

import os
from typing import Any
from urllib.parse import urlsplit

from grafana_api.grafana_api import GrafanaAPI, GrafanaException

from evenhand.bandits.errors import Failure, InvalidInput

TOKEN_VARIABLE = "GRAFANA_TOKEN"

_ADVICE = {
    401: f"set {TOKEN_VARIABLE} to a valid service account token",
    403: "the token's service account lacks that permission",
}


class GrafanaError(Failure):
    """Grafana answered with an error status."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def web_address(url: str, what: str) -> str:
    """Check a server's address, and return it with no trailing slash."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if "@" in url:
        raise InvalidInput(f"the address of {what} may not hold a user or password")
    if not is_valid or "?" in url or "#" in url:
        raise InvalidInput(
            f"the address of {what} must be http(s)://HOST[:PORT][/PATH], got {url!r}"
        )
    return url.rstrip("/")


class GrafanaClient:
    """The server at `url`, called with the token in `GRAFANA_TOKEN`."""

    def __init__(self, url: str, timeout: float = 10.0) -> None:
        self.url = web_address(url, "Grafana")
        token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if not (token.isascii() and token.isprintable()):
            raise InvalidInput(f"{TOKEN_VARIABLE} holds characters that no token has")
        protocol, host = self.url.split("://", 1)
        self._api = GrafanaAPI(token, host=host, protocol=protocol, timeout=timeout)
        if not token:
            self._api.auth = None  # a server may allow anonymous edits, but not an empty token

    def call(self, method: str, path: str, body: Any = None, answer_type: type = dict) -> Any:
        """Make a request under `/api`, and return the JSON that answers it."""
        try:
            answer = getattr(self._api, method)(path, json=body)
        except GrafanaException as error:
            status, said = error.status_code, error.response
            reason = said.get("message", "") if isinstance(said, dict) else ""
            advice = f"; {_ADVICE[status]}" if status in _ADVICE else ""
            detail = f"{status} {reason}".strip()
            raise GrafanaError(
                f"Grafana refused {method} /api{path} ({detail}){advice}", status
            ) from None
        except (ValueError, TypeError):  # not JSON, such as a proxy's login page
            answer = None
        except OSError as error:
            raise Failure(f"cannot reach Grafana at {self.url} ({type(error).__name__})") from None
        if not isinstance(answer, answer_type):
            raise Failure(f"{self.url} does not answer {method} /api{path} as Grafana would")
        return answer

    def find(self, path: str) -> Any:
        """Return the object at `path`, or None if there is none."""
        try:
            return self.call("GET", path)
        except GrafanaError as refusal:
            if refusal.status == 404:
                return None
            raise
